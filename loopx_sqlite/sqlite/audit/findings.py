"""A fault together with what would mend it."""

from typing import Any, NamedTuple

from loopx_sqlite.contract.errors import Fault


class Mend(NamedTuple):
    query: str | None
    """A file of `repair/`. None if it is enough to write the rows into a new file."""
    parameters: dict[str, Any]
    from_backup: bool = False


class Finding(NamedTuple):
    fault: Fault
    mend: Mend | None = None
    is_echo: bool = False
    """True if an earlier finding has said it, as the first row of a gap does for the rest."""


REBUILD_INDEX = Mend("rebuild_index", {})
REBUILD_FILE = Mend(None, {})
