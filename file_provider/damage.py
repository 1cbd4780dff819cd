"""The named damages of a File store. Every call proves the whole document, so sees them all."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from file_provider.journal import Journal
from loopx_sqlite.contract import canonical, files
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.damage import Damage, Path
from loopx_sqlite.contract.store import Store

_HEADER = ("schema_version", "goal_id", "store_identity", "provider_revision", "cursor", "head")
_RECORD = ("cursor", "provider_revision", "operation_id", "events", "receipts", "state")


def damages(newest: int, cursors: list[int]) -> Iterator[Damage]:
    for cursor in (None, *cursors):
        table, at = ("committed", f"@{cursor}") if cursor else ("document", "")
        for field in _RECORD if cursor else _HEADER:
            for change in ("altered", "null", "deleted"):
                edit = partial(_change_field, cursor=cursor, field=field, change=change)
                yield _damage(f"{table}.{field}{at}:{change}", cursor, table, field, edit)
        if cursor:
            for change in ("deleted", "repeated"):
                edit = partial(_change_record, cursor=cursor, change=change)
                yield _damage(f"{table}{at}:{change}", cursor, table, None, edit)
    yield _damage("history:deleted", None, "committed", None, lambda d: d["committed"].clear())


def overwrite(path: Path, offset: int, data: bytes) -> None:
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), data, offset)


def shorten(path: Path, share: float) -> None:
    os.truncate(path, int(os.path.getsize(path) * share))


def copy(source: str, destination: str) -> None:
    files.publish(files.stage(destination, files.read(source) or b"", sync=False), destination)
    old, new = (os.path.join(os.path.dirname(p), "store-identity") for p in (source, destination))
    if (identity := files.read(old)) is not None and not os.path.exists(new):
        files.replace(new, identity)


def snapshot(path: str) -> dict[str, Any]:
    return {"file": files.read(path)}


def roll_back(path: str, store: Store, cursor: int) -> None:
    if not cursor:
        os.unlink(path)
        return
    earlier = (entry.as_commit(state) for entry, state in store.scan(0, cursor).transactions)
    empty = Journal.empty(path, store.goal_id or "", store.identity() or "")
    files.replace(path, empty.appended(earlier).text)


def _damage(
    name: str, cursor: int | None, table: str, field: str | None, edit: Callable[[JsonObject], None]
) -> Damage:
    def apply(path: Path) -> None:
        edit(document := canonical.decode(files.read(os.fspath(path)) or b""))
        shorten(path, 0)
        overwrite(path, 0, canonical.encode(document, -8))

    return Damage(name, cursor, table, field, "load", apply)


def _change_field(document: JsonObject, cursor: int | None, field: str, change: str) -> None:
    holder = document["committed"][cursor - 1] if cursor else document
    if change == "deleted":
        del holder[field]
    else:
        holder[field] = None if change == "null" else _altered(field, holder[field])


def _change_record(document: JsonObject, cursor: int, change: str) -> None:
    records = document["committed"]
    records[cursor - 1 : cursor] *= 2 if change == "repeated" else 0


def _altered(field: str, value: Any) -> Any:
    """Another value that looks as right as this one."""
    if field == "cursor":
        return str(int(value) + 1)
    if isinstance(value, str):
        return value[:-1] + ("b" if value.endswith("a") else "a")
    if isinstance(value, list):
        value.append({"damaged": True})
    elif field == "head":
        value["damaged"] = True
    elif "delta" in value:
        value["delta"]["operations"].append({"op": "set", "path": ["damaged"], "value": True})
    else:
        value["projection"]["damaged"] = True
    return value
