"""The worktree that an agent takes its next Todo in."""

from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.leases import worktree


class Workspace:
    """Made for one request, since it remembers what it saw of the worktree's files."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.record = worktree.identify(path)
        """A lease's `write_workspace`."""
        self._confined: dict[tuple[str, ...], bool] = {}

    def confines(self, scopes: list[str]) -> bool:
        """Whether no write within `scopes` can leave the worktree, by `.git` or through a link."""
        if (key := tuple(scopes)) not in self._confined:
            try:
                worktree.check_scopes(self._path, scopes)
            except InvalidInput:
                self._confined[key] = False
            else:
                self._confined[key] = True
        return self._confined[key]
