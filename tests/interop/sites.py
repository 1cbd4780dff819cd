"""A Goal on disk, and both tools pointed at it."""

from contextlib import closing

from loopx_sqlite.goals.authority import Authority
from loopx_sqlite.goals.layout import Layout
from tests.support import cli
from tools.peer.make_goal import GOAL_ID

HOLDER = ("--owner", "agent-a", "--idempotency-key", "execution-a")


class Site:
    """`ours`, `loopx` (2.1.1) and `old_loopx` (1.1.0) each run a command on the Goal.

    They take the command's words and then further arguments, add `--goal-id` and `--format json`,
    and return a result with `status`, `stdout`, `stderr` and `json`.
    """

    def __init__(self, peer, driver, directory, provider, todos, root="rt"):
        self.peer = peer
        self.driver = driver
        self.directory = directory
        self.provider = provider
        self.todos = todos
        self.registry = directory / ".loopx" / "registry.json"
        self.root = directory / root
        self.layout = Layout(self.root, GOAL_ID)

    def arguments(self, words, *more):
        options = ["--registry", self.registry, "--format", "json"]
        return [*options, *words.split(), "--goal-id", GOAL_ID, *more]

    def ours(self, words, *more):
        return cli.call(*self.arguments(words, *more))

    def loopx(self, words, *more):
        return self.peer.run(*self.arguments(words, *more), cwd=self.directory)

    def old_loopx(self, words, *more):
        return self.peer.run(*self.arguments(words, *more), old=True, cwd=self.directory)

    def loopx_store(self, method, *args):
        """A method of LoopX's own store class, such as `loadAuthority`."""
        directory = self.layout.store_directory(self.provider)
        return self.driver.store(self.provider, directory, GOAL_ID, method, *args)

    def mutate(self, operation_id, mutation):
        """Have LoopX commit one mutation, such as `{"kind": "todo_upsert", "todo": record}`."""
        result = self.driver(
            "mutate",
            provider=self.provider,
            directory=self.layout.store_directory(self.provider),
            goal_id=GOAL_ID,
            operation_id=operation_id,
            mutations=[mutation],
        )
        assert result["status"] == "applied", result

    def head(self):
        with closing(Authority(self.layout)) as authority:
            return authority.raw_store().head()

    def audit(self):
        """Both tools prove the whole history, and agree on the head. Returns its cursor."""
        with closing(Authority(self.layout)) as authority:
            assert list(authority.raw_store().audit()) == []
        # LoopX's File store has no audit, because it proves the whole journal on every new read.
        if self.provider == "sqlite":
            assert self.loopx_store("verifyAuthorityHistory")["status"] == "verified"
        head = self.head()
        assert self.loopx_store("loadAuthority") == {
            "status": "loaded",
            "cursor": str(head.cursor),
            "provider_revision": head.revision,
            "head": head.projection.value(),
        }
        return head.cursor


def ok(result):
    """The JSON of a command that must have succeeded."""
    assert result.status == 0, result.stdout + result.stderr
    assert result.json["ok"] is True
    return result.json


def refused(result):
    """The reason code of a command that must have been refused."""
    assert result.status == 1, result.stdout + result.stderr
    assert result.json["ok"] is False
    return result.json["error_code"]
