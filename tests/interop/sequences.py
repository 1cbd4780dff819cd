"""Seeded steps for a Goal: mostly what a holder would send next, often with one thing wrong."""

from typing import NamedTuple

AGENTS = ("agent-a", "agent-b", "agent-c")
# No pair of these is among the overlaps that we count and LoopX does not.
SCOPES = ("src/**", "src/a.py", "src/*.md", "docs/", "docs/a.md", "tests/a.py", "**", "é/ü.py")
LONG_AGO = "2001-01-01T00:00:00Z"
WRONG = {
    "--owner": (*AGENTS, "agent-z", " Agent-A ", "agent b", "9lives", ""),
    "--idempotency-key": ("key-0", "key-1", "no spaces", ""),
    "--expected-version": (0, 1, 2, 3, 99, -1),
    "--ttl-seconds": (0, 601, 86400, 86401),
    "--todo-id": ("todo_absent", "TODO_ABSENT", "nonsense"),
    "--new-owner": (*AGENTS, "agent-z", "9lives"),
    "--new-idempotency-key": ("key-0", "no spaces"),
}
TODO_EDITS = (
    {"status": "blocked"},
    {"status": "done", "done": True},
    {"archive_state": "archive"},
    {"claimed_by": "agent-a"},
    {"claimed_by": "agent-b"},
    {"excluded_agents": ["agent-a"]},
    {"bound_agent": "agent-b"},
    {"task_class": "user_action"},
    {"task_repository": "git:example.invalid/team/one"},
    {"task_repository": "git:example.invalid/team/two"},
    {"resume_when": "resume_at:2001-01-01T00:00:00Z"},
    {"resume_when": "resume_at:2999-01-01T00:00:00+02:00"},
    {"resume_when": "todo_done:todo_absent"},
)


class Command(NamedTuple):
    action: str
    arguments: list


class Edit(NamedTuple):
    """A change from outside the lease commands, such as an expiry or a Todo that is closed."""

    mutation: dict


class Steps:
    def __init__(self, random, todos):
        self._random = random
        self._todos = todos
        self._sent = []

    def next(self, projection):
        random = self._random
        todo = random.choice(self._todos)
        leases = projection.member("leases")
        lease = next((lease for lease in leases if lease["todo_id"] == todo["todo_id"]), None)
        luck = random.random()
        if luck < 0.05 and lease:
            return Edit({"kind": "lease_upsert", "lease": lease | {"expires_at": LONG_AGO}})
        if luck < 0.15:
            # Each edit starts from the Todo as it first was, so that none lasts for ever.
            edited = todo | random.choice([{}] * 8 + [*TODO_EDITS])
            now = next(t for t in projection.member("todos") if t["todo_id"] == todo["todo_id"])
            cleared = sorted(now.keys() - edited.keys())
            return Edit({"kind": "todo_upsert", "todo": edited, "clear_fields": cleared})
        if luck < 0.3 and self._sent:
            action, flags = random.choice(self._sent[-12:])
        else:
            action, flags = self._sensible(todo["todo_id"], lease)
        if random.random() < 0.25:
            flag = random.choice([flag for flag in flags if flag in WRONG])
            flags = flags | {flag: random.choice(WRONG[flag])}
        self._sent.append((action, flags))
        return Command(action, _spelled(flags))

    def _sensible(self, todo_id, lease):
        random = self._random
        free = lease is None or lease["status"] != "active" or lease["expires_at"] == LONG_AGO
        weights = (12, 1, 1, 1, 1) if free else (1, 4, 3, 2, 2)
        [action] = random.choices(("acquire", "renew", "transfer", "release", "inspect"), weights)
        flags = {"--todo-id": todo_id}
        if action == "inspect":
            return action, flags
        agent, key = random.choice(AGENTS), f"key-{len(self._sent)}"
        held = lease or {"owner": agent, "idempotency_key": key, "version": 0}
        if action == "acquire":
            flags |= {"--owner": agent, "--idempotency-key": key}
            flags["--write-scope"] = random.sample(SCOPES, random.choice((0, 1, 1, 2)))
        else:
            flags |= {"--owner": held["owner"], "--idempotency-key": held["idempotency_key"]}
        if action != "acquire" or random.random() < 0.3:
            flags["--expected-version"] = held["version"]
        if action != "release" and random.random() < 0.7:
            flags["--ttl-seconds"] = random.choice((600, 900))
        if action == "transfer":
            flags |= {"--new-owner": agent, "--new-idempotency-key": f"new-{key}"}
            if random.random() < 0.4:
                flags["--transfer-claim"] = True
        return action, flags


def _spelled(flags):
    return [
        flag if value is True else f"{flag}={value}"
        for flag, given in flags.items()
        for value in (given if isinstance(given, list) else [given])
    ]


def clearing_the_way(site, action, arguments):
    """LoopX lets an acquire past a live lease whose holder is no longer eligible, and leaves an
    expired one as it is when its scopes are granted again. We do neither, so those are released."""
    rows = site.ours("task-lease list").json["leases"] if action == "acquire" else []
    has_scopes = any(str(argument).startswith("--write-scope") for argument in arguments)
    for row in rows:
        lease, state = row["lease"], row["state"]
        if state.startswith(("owner_", "todo_not_")) or (
            state == "expired" and has_scopes and lease["write_scopes"]
        ):
            yield (
                "task-lease release",
                f"--todo-id={lease['todo_id']}",
                f"--owner={lease['owner']}",
                f"--idempotency-key={lease['idempotency_key']}",
                f"--expected-version={lease['version']}",
            )
