"""A fault together with what would mend it."""

from typing import Any, NamedTuple

from loopx_sqlite.contract.errors import Fault
from loopx_sqlite.sqlite.audit.raw_store import CommitRow, digest_of


class Mend(NamedTuple):
    query: str | None
    """A file of `repair/`. None if it is enough to write the rows into a new file."""
    parameters: dict[str, Any]
    from_backup: bool = False


class Finding(NamedTuple):
    fault: Fault
    mend: Mend | None = None
    is_repeat: bool = False
    """True if an earlier finding has said it, as the first row of a gap does for the rest."""


REBUILD_INDEX = Mend("rebuild_index", {})
REBUILD_FILE = Mend(None, {})


def put_commit(
    cursor: int, row: CommitRow, link: bytes | None, state: bytes, from_backup: bool = False
) -> Mend:
    """Write `row` as the commit that leads to `state`, from the state whose digest is `link`."""
    link = link if cursor > 1 else None
    row = row._replace(state_digest=digest_of(state), parent_state_digest=link)
    return Mend("put_commit", {"cursor": cursor, **row.cells()}, from_backup)


def put_state(query: str, cursor: int, state: bytes) -> Mend:
    return Mend(query, {"cursor": cursor, "projection": state, "digest": digest_of(state)})


def type_faults(mistyped: str) -> dict[str, str]:
    """The fault of each column that a query of `audit/` lists as mistyped."""
    return {c: "stray_row" if c == "singleton" else "wrong_type" for c in mistyped.split()}
