"""The named damages of a SQLite store."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.damage import Damage, Path, SeenBy
from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.sqlite.damage import raw, rows

_INDEX = "sqlite_autoindex_commits_1"
_FAR = 1000 * WINDOW


def damages(newest: int, cursors: list[int]) -> Iterator[Damage]:
    checkpoints = sorted({checkpoint_of(cursor) for cursor in cursors})
    places = [("metadata", None), ("head", newest)]
    places += [("checkpoints", cursor) for cursor in checkpoints]
    places += [("commits", cursor) for cursor in cursors]
    for table, cursor in places:
        yield from _of_row(table, cursor, newest)
    for cursor in cursors:
        yield from _of_commit(cursor, newest)
    yield from _stray_rows(newest)
    for table in (*rows.COLUMNS, "index"):
        zero = partial(_zero_root, name=_INDEX if table == "index" else table)
        yield Damage(f"{table}:root_page_zeroed", None, table, None, "load", zero)
    yield Damage(
        "history:deleted",
        None,
        "commits",
        None,
        "goal",
        partial(rows.roll_back_to, cursor=0, state=None),
        "a store without rows reads as a new one; only its Goal is sure that it had commits",
    )


def _of_row(table: str, cursor: int | None, newest: int) -> Iterator[Damage]:
    at = f"@{cursor}" if table in ("commits", "checkpoints") else ""
    row = cursor or 1
    is_old_checkpoint = table == "checkpoints" and row != checkpoint_of(newest)
    if_lost: SeenBy = "window" if is_old_checkpoint else "load"
    delete = partial(rows.delete_row, table=table, cursor=row)
    yield Damage(f"{table}{at}:deleted", cursor, table, None, if_lost, delete)

    key, *columns = rows.COLUMNS[table]
    move = partial(rows.set_cell, table=table, column=key, value=newest + _FAR, cursor=row)
    yield Damage(f"{table}.{key}{at}:altered", cursor if at else None, table, key, if_lost, move)
    for column in columns:
        is_null = column == "parent_state_digest" and cursor == 1
        for change in ("altered", "garbled", "blob") + (() if is_null else ("null",)):
            name = f"{table}.{column}{at}:{change}"
            apply = partial(_change_cell, table=table, column=column, cursor=row, change=change)
            if (column, change, newest) == ("store_identity", "altered", 1):
                why = "digests cover the identity from the second commit on; the selector names it"
                yield Damage(name, cursor, table, column, "goal", apply, why)
            else:
                seen_by = _who_sees(table, column, change, row, newest)
                yield Damage(name, cursor, table, column, seen_by, apply)


def _who_sees(table: str, column: str, change: str, cursor: int, newest: int) -> SeenBy:
    if table in ("metadata", "head"):
        return "load"
    if table == "checkpoints":
        return "window"
    if cursor == newest and column != "delta" and (change != "blob" or "digest" in column):
        return "load"
    # A window starts from its checkpoint's state, so it has no use for the way there.
    if cursor == checkpoint_of(cursor) and (
        (column == "delta" and change == "altered")
        or (column == "parent_state_digest" and cursor > 1)
    ):
        return "audit"
    return "window"


def _of_commit(cursor: int, newest: int) -> Iterator[Damage]:
    def of_id(name: str, table: str, seen_by: SeenBy, apply: Callable[[Path], None]) -> Damage:
        return Damage(name, cursor, table, "operation_id", seen_by, apply)

    entry = partial(rows.set_index_entry, cursor=cursor)
    yield of_id(f"index@{cursor}:deleted", "index", "load", partial(entry, points_to=None))
    elsewhere = partial(entry, points_to=cursor - 1 or newest + 1)
    yield of_id(f"index@{cursor}:misdirected", "index", "audit", elsewhere)
    yield of_id(f"index@{cursor}:altered", "index", "audit", partial(_hide, cursor=cursor))
    yield of_id(
        f"commits.operation_id@{cursor}:altered_behind_index",
        "commits",
        "load" if cursor == newest else "window",
        partial(_rename, cursor=cursor, update_index=False),
    )
    yield Damage(
        f"commits@{cursor}:deleted_behind_index",
        cursor,
        "commits",
        None,
        "load" if cursor in (1, newest) else "window",
        partial(rows.delete_row, table="commits", cursor=cursor, update_index=False),
    )
    if cursor == newest:
        yield Damage(
            f"commits.delta@{cursor}:respaced",
            cursor,
            "commits",
            "delta",
            "nothing",
            partial(_respace_delta, cursor=cursor),
            "an equivalent delta rebuilds the same state, so no answer changes",
        )


def _stray_rows(newest: int) -> Iterator[Damage]:
    strays: list[tuple[str, int, SeenBy]] = [
        ("metadata", 2, "load"),
        ("head", 2, "load"),
        ("commits", 0, "load"),
        ("commits", newest + 1, "load"),
        ("checkpoints", 2, "audit"),
        ("checkpoints", checkpoint_of(newest) + WINDOW, "audit"),
    ]
    for table, key, seen_by in strays:
        cursor = key if table in ("commits", "checkpoints") else None
        name = f"{table}{'' if cursor is None else f'@{cursor}'}:stray"
        add = partial(rows.add_row, table=table, key=key)
        yield Damage(name, cursor, table, None, seen_by, add)


def _change_cell(path: Path, table: str, column: str, cursor: int, change: str) -> None:
    stored = rows.read_cell(path, table, column, cursor)
    value = None if change == "null" else stored
    if change == "altered":
        value = _altered(column, stored)
    elif change == "garbled":
        value = stored[: len(stored) // 2] + b"\xff"
    rows.set_cell(path, table, column, value, cursor, as_text=change != "blob")


def _altered(column: str, stored: bytes) -> bytes:
    """Another value that looks as right as this one."""
    if column == "cursor":
        return b"%d" % (int(stored) - 1)
    if column not in ("projection", "delta", "events", "receipts"):
        stored = stored or b"0" * 64
        return stored[:-1] + (b"b" if stored.endswith(b"a") else b"a")
    value = canonical.decode(stored)
    if column == "projection":
        value["damaged"] = True
    elif column == "delta":
        value["operations"].append({"op": "set", "path": ["damaged"], "value": True})
    else:
        value.append({"damaged": True})
    return canonical.encode(value, -3)


def _rename(path: Path, cursor: int, update_index: bool) -> None:
    other = rows.read_cell(path, "commits", "operation_id", cursor).decode() + "~"
    rows.set_cell(path, "commits", "operation_id", other, cursor, update_index=update_index)


def _hide(path: Path, cursor: int) -> None:
    """Change the id in the index alone, so that the count of entries stays right."""
    original = rows.read_cell(path, "commits", "operation_id", cursor).decode()
    _rename(path, cursor, update_index=True)
    rows.set_cell(path, "commits", "operation_id", original, cursor, update_index=False)


def _respace_delta(path: Path, cursor: int) -> None:
    stored = rows.read_cell(path, "commits", "delta", cursor)
    rows.set_cell(path, "commits", "delta", b"{ " + stored[1:], cursor, as_text=True)


def _zero_root(path: Path, name: str) -> None:
    with closing(raw.connect(path)) as connection:
        page = connection.execute(SQLITE["testing/find_root"], {"name": name}).get
        size = connection.pragma("page_size")
    raw.overwrite(path, (page - 1) * size, bytes(size))
