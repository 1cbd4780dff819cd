"""Our own members of a Goal's state. LoopX carries them over, and takes no notice of them.

It would refuse a Todo with a field that it does not know, so ours are kept beside the Todos.
"""

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.leases.read_model import BadState

ORDER = "loopx_sqlite_order_v1"
"""The ids of the Todos that we added, oldest first."""
DETAILS = "loopx_sqlite_details_v1"
"""A record, in order of Todo id, for each Todo with more to say than LoopX's fields can."""
RETENTION = "loopx_sqlite_retention_v1"
"""How many finished Todos stay in the state, and what vouches for those that have left it."""
EPOCH_FLOOR = "lease_epoch_floor"
"""Every new lease has a higher epoch. A restore or a prune raises it."""

_DETAIL_TYPES = {"waits": list, "attempts": int, "max_attempts": int, "failures": list}


def check_order(order: object) -> None:
    if not (isinstance(order, list) and {str}.issuperset(map(type, order))):
        raise BadState(f"{ORDER} is not a list of Todo ids")


def check_details(details: JsonObject) -> None:
    for field, kind in _DETAIL_TYPES.items():
        if type(details.get(field, kind())) is not kind:
            raise BadState(f"{DETAILS} has a {field} of the wrong type")
    if not {str}.issuperset(map(type, details.get("waits", ()))):
        raise BadState(f"{DETAILS} has a wait that is not text")
