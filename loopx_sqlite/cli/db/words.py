"""Numbers, sizes and long texts, as the `db` commands and the report write them."""

from loopx_sqlite.contract.verdict import Remedy
from loopx_sqlite.dba.cursor_runs import runs

MENDED_BY: dict[Remedy, str] = {
    "repair": "repair",
    "repair_from_backup": "repair --from",
    "accept_loss": "repair --accept-loss",
    "restore": "restore",
}
_RUNS_SHOWN = 10


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first} to {last}"


def listed_cursors(cursors: list[int]) -> str:
    found = runs(cursors)
    shown = ", ".join(span(*run) for run in found[:_RUNS_SHOWN])
    more = " and more, which --format json lists" * (len(found) > _RUNS_SHOWN)
    return f"cursor{'s' * (len(cursors) > 1)} {shown}{more}"


def clipped(text: str, width: int) -> str:
    return text[: width - 1] + "…" if 0 < width < len(text) else text


def size(count: int) -> str:
    """A number of bytes."""
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >> shift:
            return f"{count / (1 << shift):.1f} {unit}"
    return f"{count} B"
