"""Holds what the agents were told against the store's history. It uses none of the product's rules.

Each check yields a `Violation` for every promise that it finds broken.
"""

import json
from collections import Counter, defaultdict
from datetime import datetime
from fnmatch import fnmatch
from itertools import combinations, pairwise
from math import inf
from typing import NamedTuple

from tests.fleet.agent import COMMAND_FAILED

TREE = ["src/a.py", "src/b.py", "docs/a.md"]
# Besides refusals: a request may meet an edit of the registry, or a move or git that was killed.
EXPECTED_ERRORS = {
    "authority_source_changed",
    "authority_replacement_unfinished",
    "worktree_check_unfinished",
}
# Of `run`: the command ended, the lease was not obtained or was lost, or the disturber killed it.
EXPECTED_EXITS = {0, COMMAND_FAILED, 75, -9}
# With a TTL of 3 s, a guardian has this long between its KILL and the expiry.
STALL_SECONDS = 0.5


class Violation(NamedTuple):
    kind: str
    details: str


class Commit(NamedTuple):
    cursor: int
    operation_id: str
    receipts: list
    leases: dict
    statuses: dict
    """Of the Todos in the state, by id."""

    @classmethod
    def of(cls, entry, state):
        leases = {lease["todo_id"]: lease for lease in state["leases"]}
        statuses = {todo["todo_id"]: todo["status"] for todo in state["todos"]}
        return cls(entry.cursor, entry.operation_id, entry.receipts, leases, statuses)


class Record(NamedTuple):
    notes: list
    history: list
    backups: dict
    """The operation ids in each backup, by its name."""

    def events(self, *names):
        return [note for note in self.notes if note["event"] in names]

    def acknowledgements(self):
        return [note for note in self.events("told") if note["cursor"] is not None]


def check(record):
    return [violation for each in CHECKS for violation in each(record)]


def acknowledged_writes_are_there_once(record):
    for operation_id, count in Counter(c.operation_id for c in record.history).items():
        if count > 1:
            yield Violation("applied twice", operation_id)
    commits = {commit.cursor: commit for commit in record.history}
    answers = defaultdict(list)
    for told in record.acknowledgements():
        answers[told["request"]].append(told)
        commit = commits.get(told["cursor"])
        is_there = commit and commit.operation_id == told["operation_id"]
        # An import's answer leaves its receipt out.
        if not is_there or told["receipt"] not in (None, *commit.receipts):
            yield Violation("lost write", f"{told}, but the history has {commit and commit[:3]}")
    for all_told in answers.values():
        applied = [told for told in all_told if told["status"] == "applied"]
        # Adding a Todo has no key. Sent again, it finds the Todo there, and has a new receipt.
        cursors = {told["cursor"] for told in all_told if told["status"] != "no_change"}
        if len(applied) > 1 or len(cursors) > 1:
            yield Violation("applied twice", str(all_told))


def refused_acquisitions_wrote_nothing(record):
    keys = {lease["idempotency_key"] for c in record.history for lease in c.leases.values()}
    sendings = Counter(note["request"] for note in record.events("sent"))
    refusals = Counter(n.get("request") for n in record.events("error") if n["is_refusal"])
    for request, count in sendings.items():
        method, _, options = json.loads(request)
        is_acquisition = method.startswith("acquire")
        if is_acquisition and refusals[request] == count and options["idempotency_key"] in keys:
            yield Violation("refused but written", request)


def order_agrees_with_real_time(record):
    """A write comes after every write that was acknowledged before it was first sent."""
    newest, newest_when_sent = 0, {}
    for note in record.events("sent", "told"):
        newest_when_sent.setdefault(note["request"], newest)
        if note["event"] == "told" and note["cursor"] is not None:
            if note["cursor"] <= (earlier := newest_when_sent[note["request"]]):
                yield Violation("out of order", f"{note}, sent after cursor {earlier} was told")
            newest = max(newest, note["cursor"])


def backups_hold_all_that_was_acknowledged(record):
    history, acknowledged = [c.operation_id for c in record.history], record.acknowledgements()
    for began in record.events("backup"):
        kept = record.backups.get(began["name"], [])
        due = max((t["cursor"] for t in acknowledged if t["line"] < began["line"]), default=1)
        if len(kept) < due or kept != history[: len(kept)]:
            yield Violation("bad backup", f"{began}: it has {len(kept)} commits, of {due} due")


def a_todo_has_one_holder_and_its_epochs_only_rise(record):
    for commit, before, lease in _lease_changes(record.history):
        if before is None:
            continue
        change = f"at cursor {commit.cursor}, {before} became {lease}"
        rise = lease["lease_epoch"] - before["lease_epoch"]
        if rise < 0:
            yield Violation("epoch fell", change)
        elif _is_granted_anew(commit, before, lease):
            if _is_live(before, lease["updated_at"]):
                yield Violation("two holders of a Todo", change)
        elif _is_use(commit, lease):
            if "revocation" in before or not _is_live(before, lease["updated_at"]):
                yield Violation("ended lease used", change)
            if rise == 0 and lease["idempotency_key"] != before["idempotency_key"]:
                yield Violation("epoch issued twice", change)


def a_scope_has_one_holder(record):
    """A lease whose scope went to another while it was expired is over, whatever the clock does."""
    overtaken = set()
    for commit, _, lease in _lease_changes(record.history):
        if not _is_use(commit, lease):
            continue
        if _name(lease) in overtaken:
            yield Violation("overtaken lease used", f"at cursor {commit.cursor}, {lease}")
            continue
        for other in commit.leases.values():
            if other["status"] != "active" or _name(other) in overtaken or not _clash(lease, other):
                continue
            if _is_live(other, lease["updated_at"]):
                both = f"at cursor {commit.cursor}, {lease} and {other}"
                yield Violation("two holders of a scope", both)
            else:
                overtaken.add(_name(other))


def todos_are_neither_lost_nor_done_twice(record):
    """Only a finished Todo leaves the state, and however it is added again it stays finished."""
    last, finished = {}, set()
    for commit in record.history:
        for todo_id in last.keys() - commit.statuses.keys() - finished:
            yield Violation("lost Todo", f"{todo_id} left at cursor {commit.cursor}")
        for todo_id in finished & commit.statuses.keys():
            if todo_id not in last or commit.statuses[todo_id] != "done":
                yield Violation("Todo came back", f"{todo_id} at cursor {commit.cursor}")
        last = commit.statuses
        finished |= {todo_id for todo_id, status in last.items() if status == "done"}
    ran_on = {tick["run"]: tick["todo"] for tick in record.events("tick")}
    completing = {note["run"] for note in record.events("run") if note["completes"]}
    for ran in record.events("ran"):
        if (
            ran["status"] == 0
            and ran["run"] in completing
            and ran_on.get(ran["run"]) not in finished
        ):
            yield Violation("lost write", f"{ran} did not complete its Todo")


def a_key_takes_one_todo_and_only_after_its_dependencies(record):
    after = {}
    for note in record.events("sent"):
        method, arguments, _ = json.loads(note["request"])
        if method == "import_todos":
            after |= {line["todo_id"]: line.get("after", []) for line in arguments[0]}
    done_at, taken = {}, {}
    for commit in reversed(record.history):
        done_at |= {key: commit.cursor for key, value in commit.statuses.items() if value == "done"}
    for commit, _, lease in _lease_changes(record.history):
        if not _is_use(commit, lease):
            continue
        if taken.setdefault(lease["idempotency_key"], _name(lease)) != _name(lease):
            yield Violation("applied twice", f"at cursor {commit.cursor}, {lease}")
        if any(done_at.get(each, inf) > commit.cursor for each in after.get(lease["todo_id"], ())):
            yield Violation("taken too early", f"at cursor {commit.cursor}, {lease}")


def commands_do_not_overlap(record):
    ticks = defaultdict(list)
    for tick in record.events("tick"):
        ticks[tick["run"]].append(tick)
    runs = {note["run"]: note for note in record.events("run")}
    grants = {}
    for commit, _, lease in _lease_changes(record.history):
        grants.setdefault((lease["idempotency_key"], *_name(lease)), (commit.cursor, lease))
    commands = []
    for key, (first, *_) in ticks.items():
        if grant := grants.get((key, first["todo"], first["epoch"])):
            commands.append((*grant, first, ticks[key][-1]))
        else:
            yield Violation("lost write", f"{first} ran under a lease that the history lacks")
    commands.sort(key=lambda command: command[0])
    for (_, lease, earlier, last), (_, next_lease, later, _) in combinations(commands, 2):
        same_todo = earlier["todo"] == later["todo"]
        is_rival = same_todo or _clash(lease, next_lease)
        if not is_rival or last["line"] < later["line"]:
            continue
        if not _is_excused(record, runs[earlier["run"]], later["line"]):
            yield Violation("commands overlapped", f"{later} came before {last}")
        if same_todo and later["epoch"] <= earlier["epoch"]:
            yield Violation("epoch fell", f"{later} overlapped {last}")


def nothing_failed_unexpectedly(record):
    for note in record.events("crashed"):
        yield Violation("crash", f"{note['agent']}: {note['message']}")
    for note in record.events("error"):
        if not note["is_refusal"] and note["code"] not in EXPECTED_ERRORS:
            yield Violation("unexpected error", str(note))
    for note in record.events("ran"):
        if note["status"] not in EXPECTED_EXITS or "Traceback" in note["stderr"]:
            yield Violation("unexpected error", str(note))


CHECKS = [
    acknowledged_writes_are_there_once,
    refused_acquisitions_wrote_nothing,
    order_agrees_with_real_time,
    backups_hold_all_that_was_acknowledged,
    a_todo_has_one_holder_and_its_epochs_only_rise,
    a_scope_has_one_holder,
    todos_are_neither_lost_nor_done_twice,
    a_key_takes_one_todo_and_only_after_its_dependencies,
    commands_do_not_overlap,
    nothing_failed_unexpectedly,
]


def _lease_changes(history):
    """Each commit, a Todo's last lease (even if since pruned), and what the commit made it."""
    last = {}
    for commit in history:
        for todo_id, lease in commit.leases.items():
            if lease != last.get(todo_id):
                yield commit, last.get(todo_id), lease
                last[todo_id] = lease


def _is_granted_anew(commit, before, lease):
    is_transfer = commit.operation_id.startswith("lease-transfer:")
    return lease["lease_epoch"] > before["lease_epoch"] and not is_transfer


def _is_use(commit, lease):
    """Whether the commit grants, renews or transfers the lease, or completes its Todo."""
    if lease["status"] == "active":
        return "revocation" not in lease
    return commit.statuses.get(lease["todo_id"]) == "done"


def _is_live(lease, stamp):
    expiry, now = map(datetime.fromisoformat, (lease["expires_at"], stamp))
    return lease["status"] == "active" and expiry > now


def _name(lease):
    return lease["todo_id"], lease["lease_epoch"]


def _clash(lease, other):
    """Between different worktrees an overlap is only an advisory."""
    return (
        lease["todo_id"] != other["todo_id"]
        and lease.get("write_workspace") == other.get("write_workspace")
        and _share_a_path(lease["write_scopes"], other["write_scopes"])
    )


def _share_a_path(left, right):
    def covered(scopes):
        return {path for path in TREE for s in scopes if path.startswith(s) or fnmatch(path, s)}

    return bool(covered(left) & covered(right))


def _is_excused(record, run, line):
    """Whether, from the start of `run` to that line, time jumped or its guardian was stopped."""
    return _has_stalled(record, run["line"], line) or any(
        run["line"] < note["line"] < line
        and (note["seconds"] > 0 if note["event"] == "clock" else note["agent"] == run["agent"])
        for note in record.events("clock", "paused")
    )


def _has_stalled(record, first_line, last_line):
    """Whether the whole machine stood still between those lines."""
    return any(
        after["at"] - before["at"] >= STALL_SECONDS
        for before, after in pairwise(record.events("pulse"))
        if before["line"] < last_line and first_line < after["line"]
    )
