"""The placeholder that `db repair --accept-loss` leaves where a commit could not be proved.

It is an ordinary commit at the same cursor, with no events and this one receipt. It has the lost
commit's operation id if that survived, so that a resend meets it and cannot act again.
"""

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.store import Entry

_SCHEMA = "loopx_sqlite_lost_commit_v1"


def receipt(*, has_own_id: bool, has_own_state: bool) -> JsonObject:
    """Without its own state, a placeholder repeats the last one that is known."""
    return {"schema_version": _SCHEMA, "has_own_id": has_own_id, "has_own_state": has_own_state}


def is_placeholder(entry: Entry) -> bool:
    return len(entry.receipts) == 1 and entry.receipts[0].get("schema_version") == _SCHEMA
