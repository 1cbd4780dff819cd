"""Numbers, sizes and long texts, as the `db` commands and the report write them."""

from loopx_sqlite.contract.verdict import Remedy

MENDED_BY: dict[Remedy, str] = {
    "repair": "repair",
    "repair_from_backup": "repair --from",
    "accept_loss": "repair --accept-loss",
    "restore": "restore",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def clipped(text: str, width: int) -> str:
    return text[: width - 1] + "…" if 0 < width < len(text) else text


def size(count: int) -> str:
    """A number of bytes."""
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >> shift:
            return f"{count / (1 << shift):.1f} {unit}"
    return f"{count} B"
