"""Taking finished Todos out of the state. They stay in the history.

Prunes are numbered, and each one's receipt lists the Todos that it took. Those lists, spread over
`BUCKETS` by id, make the index of pruned Todos. The state holds a checksum of each bucket, so a
copy of the index that is kept outside the store can be trusted exactly when it matches.
"""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple
from zlib import crc32

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Refused
from loopx_sqlite.leases import members, names
from loopx_sqlite.leases.facts import Decision, Facts
from loopx_sqlite.leases.lease import Lease, highest_epoch
from loopx_sqlite.leases.operation import Operation
from loopx_sqlite.leases.read_model import BadState
from loopx_sqlite.leases.todo import PrunedTodo, Todo

DEFAULT_KEEP_FINISHED = 50
BUCKETS = 64

_LARGEST_BATCH = 25
_GATES = ("goal_acceptance", "goal_acceptance_lifecycle", "goal_objective")
# Any other field of a Todo may name a Todo that LoopX will look for.
_PLAIN_FIELDS = frozenset(
    {
        *("schema_version", "todo_id", "role", "status", "done", "archive_state", "task_class"),
        *("text", "title", "priority", "created_by", "last_actor_agent_id", "updated_at"),
    }
)


class Retention(NamedTuple):
    keep_finished: int | None = None
    """None keeps them all."""
    prunes: int = 0
    checksums: tuple[int, ...] = (0,) * BUCKETS
    pruned_floor: int | None = None
    """The epoch floor that the last prune left. Any other floor is a later restore's."""
    restored_floor: int = 0
    """The epoch floor of the last restore before that prune."""

    @classmethod
    def of(cls, member: object) -> "Retention":
        if member is None:
            return cls()
        if not (isinstance(member, dict) and member.keys() <= set(cls._fields)):
            raise BadState(f"{members.RETENTION} has fields that this release does not know")
        found = cls(**member)
        counts = [found.keep_finished or 0, found.prunes, found.pruned_floor or 0]
        if not isinstance(found.checksums, list | tuple) or len(found.checksums) != BUCKETS:
            raise BadState(f"{members.RETENTION} does not have {BUCKETS} checksums")
        if not {int}.issuperset(map(type, [*counts, found.restored_floor, *found.checksums])):
            raise BadState(f"{members.RETENTION} has something other than a number")
        return found._replace(checksums=tuple(found.checksums))

    def as_json(self) -> JsonObject:
        if not self.prunes:
            return {"keep_finished": self.keep_finished}
        return self._asdict() | {"checksums": list(self.checksums)}

    def last_restore_floor(self, epoch_floor: int) -> int:
        return self.restored_floor if epoch_floor == self.pruned_floor else epoch_floor

    def is_due(self, finished_count: int) -> bool:
        """After each batch. Todos that have to stay then cost one look a batch, not one each."""
        if self.keep_finished is None:
            return False
        batch = min(max(self.keep_finished // 2, 1), _LARGEST_BATCH)
        excess = finished_count - self.keep_finished
        return excess > 0 and excess % batch == 0


class Prune(Operation):
    action = "todo"
    receipt_schema = "loopx_sqlite_todo_prune_receipt_v1"

    def __init__(self, goal_id: str, number: int, keep_finished: int) -> None:
        self._number, self._keep_finished = number, keep_finished
        self.operation_id = operation_id(number)
        self.request_digest = canonical.digest([goal_id, number])

    def decide(self, facts: Facts) -> Decision:
        retention = Retention.of(facts.member(members.RETENTION))
        todos = prunable(facts, self._keep_finished)
        if retention.prunes + 1 != self._number or not todos:
            raise Refused("nothing_to_prune", "no Todo can be pruned. Nothing was written.")
        pruned = [[todo.todo_id, todo.is_done, text_checksum(todo.text)] for todo in todos]
        checksums = list(retention.checksums)
        for bucket, lines in index_lines(self._number, pruned).items():
            checksums[bucket] = crc32(lines, checksums[bucket])
        epochs = (facts.leases.get(todo.todo_id, {}).get("lease_epoch") for todo in todos)
        floor = max(facts.epoch_floor(), highest_epoch(epochs))
        retention = retention._replace(
            prunes=self._number,
            checksums=tuple(checksums),
            pruned_floor=floor,
            restored_floor=retention.last_restore_floor(facts.epoch_floor()),
        )
        return Decision(
            {"command": "prune", "number": self._number, "pruned": pruned},
            dropped={todo.todo_id for todo in todos},
            members=[(members.RETENTION, retention.as_json()), (members.EPOCH_FLOOR, floor)],
        )


class Configuration(Operation):
    action = "todo"
    receipt_schema = "loopx_sqlite_goal_configure_receipt_v1"

    def __init__(self, keep_finished: int | None) -> None:
        self._keep_finished = checked_keep(keep_finished)
        self.operation_id = f"goal-configure:{os.urandom(16).hex()}"
        self.request_digest = canonical.digest([self.operation_id, keep_finished])

    def decide(self, facts: Facts) -> Decision:
        retention = Retention.of(facts.member(members.RETENTION))
        changed = retention.keep_finished != self._keep_finished
        wanted = retention._replace(keep_finished=self._keep_finished).as_json()
        result = {"command": "configure", "changed": changed, "keep_finished": self._keep_finished}
        return Decision(result, members=[(members.RETENTION, wanted)] if changed else [])


def checked_keep(count: int | None) -> int | None:
    if count is None:
        return None
    return names.whole_number("invalid_keep_finished", "number to keep", count, 0, 1_000_000)


def operation_id(number: int) -> str:
    return f"todo-prune:{number}"


def prunable(facts: Facts, keep_finished: int) -> list[Todo]:
    """The finished Todos past the newest `keep_finished`, less those that are still needed."""
    closed = (facts.any_todo(key) for key, record in facts.todos.items() if record["done"])
    finished = [todo for todo in closed if todo and todo.is_finished]
    places = {key: place for place, key in enumerate(facts.member(members.ORDER) or ())}
    finished.sort(key=lambda todo: (_finished_at(todo), places.get(todo.todo_id, -1)))
    older = finished[: max(len(finished) - keep_finished, 0)]
    needed = _referred_to(facts, {todo.todo_id for todo in finished})
    live = [lease for lease in facts.unreleased_leases() if lease.is_live(facts.now)]
    needed.update(lease.todo_id for lease in live)
    scoped = [lease for lease in live if lease.write_scopes]
    return [
        todo
        for todo in older
        if todo.todo_id not in needed
        and todo.is_plain_work
        and not todo.record.get("unblocks_todo_id")
        and not _voids_a_lease(facts, todo, scoped)
    ]


def text_checksum(text: str) -> str:
    """Enough to tell a line that was imported before from another that has its id."""
    return f"{crc32(text.encode(errors='replace')):08x}"


def bucket_of(todo_id: str) -> int:
    return crc32(todo_id.encode(errors="replace")) % BUCKETS


def index_lines(number: int, pruned: Iterable[list[object]]) -> dict[int, bytes]:
    """What one prune adds to each bucket, given the `pruned` of its receipt."""
    lines: dict[int, list[str]] = {}
    for todo_id, is_done, checksum in pruned:
        line = f"\n{todo_id} {'done' if is_done else 'cancelled'} {checksum} {number}"
        lines.setdefault(bucket_of(str(todo_id)), []).append(line)
    return {bucket: "".join(each).encode(errors="replace") for bucket, each in lines.items()}


def find_in_bucket(bucket: bytes, todo_id: str) -> PrunedTodo | None:
    start = bucket.rfind(f"\n{todo_id} ".encode(errors="replace"))
    if start < 0:
        return None
    line = bucket[start + 1 :].partition(b"\n")[0].decode()
    _, status, checksum, number = line.rsplit(" ", 3)
    return PrunedTodo(todo_id, status == "done", checksum, int(number))


def _finished_at(todo: Todo) -> str:
    return str(todo.record.get("completed_at") or todo.record.get("updated_at") or "")


def _referred_to(facts: Facts, finished: set[str]) -> set[str]:
    """The ids that an unfinished Todo, or one of LoopX's gates, mentions."""
    values = [facts.member(gate) for gate in _GATES]
    for todo_id in facts.todos.keys() - finished:
        record = facts.todos[todo_id]
        values += [record[field] for field in record.keys() - _PLAIN_FIELDS]
    values += [each.get("waits") for key, each in facts.details.items() if key not in finished]
    return set(re.findall(r"todo_[a-z0-9_-]+", repr(values).lower()))


def _voids_a_lease(facts: Facts, todo: Todo, live: list[Lease]) -> bool:
    """Whether its lease is what shows that a live one has lost its scopes."""
    own = facts.lease(todo.todo_id) if live else None
    return bool(own and any(facts.is_superseded_by(lease, own) for lease in live))
