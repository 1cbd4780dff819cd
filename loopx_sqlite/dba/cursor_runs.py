"""Many cursors, told briefly."""

from collections.abc import Iterable


def runs(cursors: Iterable[int]) -> list[list[int]]:
    """The first and the last of each run of consecutive cursors."""
    found: list[list[int]] = []
    for cursor in cursors:
        if found and found[-1][1] == cursor - 1:
            found[-1][1] = cursor
        else:
            found.append([cursor, cursor])
    return found


def runs_json(cursors: Iterable[int]) -> list[list[str]]:
    return [[str(first), str(last)] for first, last in runs(cursors)]
