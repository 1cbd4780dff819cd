"""One agent of the fleet: a program that works on the Goal of its directory until told to stop.

python -m tests.fleet.agent work SETTINGS_AS_JSON
python -m tests.fleet.agent ARGUMENTS_OF_THE_COMMAND
"""

import json
import os
import random
import select
import subprocess
import sys
import time
import traceback

from loopx_sqlite import Error, Goal, Refused
from loopx_sqlite.__main__ import main as command_main
from tests.fleet import journal, mutations

GOAL_ID = "fleet-goal"
REPOSITORY = "git:git.invalid/fleet"
SCOPES = ["src/", "src/a.py", "src/b.py", "src/*.py", "docs/", "docs/a.md", "**/*.md"]
OPEN_TODOS = 12
# Agents run their commands on a Todo of this priority, so that one often starts as another ends.
RELAY = "P4"
COMMAND_FAILED = 9

# Notes that it is running, as does a child that leaves its session and never ends by itself.
COMMAND = r"""
tick='printf "\n{\"event\":\"tick\",\"run\":\"%s\",\"todo\":\"%s\",\"epoch\":%s}" \
    "$LOOPX_LEASE_KEY" "$LOOPX_TODO_ID" "$LOOPX_LEASE_EPOCH" >> "$JOURNAL"'
eval "$tick"
setsid sh -c "while :; do $tick; sleep 0.1; done" > /dev/null 2>&1 &
sleep "$0"
exit "$1"
"""


class Agent:
    def __init__(self, name, life, seed, journal_path, stop_path, worktree, weights):
        self.name, self.life = name, life
        self.random = random.Random(f"{seed} {name} {life}")
        self.journal_path, self.stop_path, self.worktree = journal_path, stop_path, worktree
        self.weights = weights
        self.goal = Goal.open(GOAL_ID)
        self.leases = []  # Kept after they expire or are lost, as by an agent that has not noticed.
        self.sent = []
        self.names_used = 0

    def work(self):
        self.recover()
        self.note("ready")
        while not os.path.exists(self.stop_path):
            [action] = self.random.choices(list(self.weights), list(self.weights.values()))
            try:
                getattr(self, action)()
            except Error as error:  # From a read.
                self.note("error", during=action, **described(error))
            time.sleep(self.random.uniform(0, 0.02))
        self.note("finished")

    def recover(self):
        """Send again what an earlier life sent last, whose answer it may not have lived to see."""
        notes = journal.read(self.journal_path)
        self.sent = [
            n["request"] for n in notes if n["event"] == "sent" and n["agent"] == self.name
        ]
        if self.sent:
            self.send(self.sent[-1])

    def acquire(self):
        if todo_id := self.choose_todo():
            scopes = self.choose_scopes()
            worktree = self.worktree if scopes and self.random.random() < 0.1 else None
            holder = {"owner": self.name, "idempotency_key": self.new_name("key")}
            terms = {"write_scopes": scopes, "write_worktree": worktree, "ttl_seconds": self.ttl()}
            self.call("acquire", todo_id, **holder, **terms)

    def acquire_next(self):
        holder = {"owner": self.name, "idempotency_key": self.new_name("key")}
        self.call("acquire_next", **holder, ttl_seconds=self.ttl())
        if self.leases and "relay" in self.leases[-1].todo_id:  # Leave it to `run`.
            self.use_lease("release", self.leases[-1])

    def fail(self):
        self.use_lease("fail_todo", reason="It broke")

    def reopen(self):
        if blocked := self.goal.list_todos(status="blocked"):
            todo_id = self.random.choice(blocked).todo_id
            self.call("reopen_todo", todo_id, idempotency_key=self.new_name("key"))

    def configure(self):
        self.goal.configure(keep_finished=self.random.choice([0, 2, 6]))

    def renew(self):
        self.use_lease("renew", ttl_seconds=self.ttl())

    def release(self):
        self.use_lease("release")

    def complete(self):
        self.use_lease("complete_todo")

    def transfer(self):
        self.use_lease(
            "transfer",
            new_owner=self.name,
            new_idempotency_key=self.new_name("key"),
            ttl_seconds=self.ttl(),
        )

    def revoke(self):
        if held := [each.lease for each in self.goal.leases() if each.active]:
            lease = self.random.choice(held)
            self.call("revoke", lease.todo_id, epoch=lease.lease_epoch, delay_seconds=6)

    def look(self):
        """Reads take no lock, and must not fail when the store is changed for another."""
        self.goal.backlog(self.name)
        self.goal.history(limit=5)
        self.goal.show_todo(f"todo_first_{self.random.randrange(OPEN_TODOS)}")  # Perhaps pruned.

    def resend(self):
        if self.sent:
            self.send(self.random.choice(self.sent[-self.random.choice([3, 30, 3000]) :]))

    def run(self):
        relays = [todo for todo in self.goal.list_todos(status="open") if todo.priority == RELAY]
        if not relays:
            self.call("add_todo", "Run", todo_id=self.new_name("todo_relay"), priority=RELAY)
        elif self.random.random() < 0.7:
            self.run_command("--todo-id", relays[0].todo_id)
        elif todo_id := self.choose_todo():
            scopes = [f"--write-scope={scope}" for scope in self.choose_scopes()]
            self.run_command("--todo-id", todo_id, *scopes)

    def run_next(self):
        self.run_command("--next", "--complete")

    def run_command(self, *choice):
        key = self.new_name("run")
        options = ["--goal-id", GOAL_ID, *choice, "--owner", self.name]
        options += ["--idempotency-key", key, "--ttl-seconds", "3", "--wait", "1"]
        seconds = self.random.choice(["0.1", "0.3", "1.5"])
        status = self.random.choice([0, 0, COMMAND_FAILED])
        command = ["env", "-u", "LD_PRELOAD", f"JOURNAL={self.journal_path}"]
        command += ["sh", "-c", COMMAND, seconds, str(status)]
        self.note("run", run=key, completes="--complete" in choice)
        done = subprocess.run(
            [sys.executable, "-m", __spec__.name, "task-lease", "run", *options, "--", *command],
            capture_output=True,
            text=True,
        )
        self.note("ran", run=key, status=done.returncode, stderr=done.stderr)

    def use_lease(self, method, lease=None, **options):
        if self.leases:
            lease = lease or self.random.choice(self.leases)
            proof = {"idempotency_key": lease.idempotency_key, "expected_version": lease.version}
            self.call(method, lease.todo_id, owner=self.name, **proof, **options)

    def choose_todo(self):
        """An open Todo. If there are too few, adds some instead."""
        found = [t.todo_id for t in self.goal.list_todos(status="open") if t.priority != RELAY]
        if len(found) >= OPEN_TODOS:
            return self.random.choice(found)
        first, second = self.new_name("todo"), self.new_name("todo")
        terms = {"task_repository": REPOSITORY, "write_scopes": self.choose_scopes()}
        if self.random.random() < 0.5:
            self.call("add_todo", "Work", todo_id=first, **terms)
        else:
            lines = [{"todo_id": first, **terms}, {"todo_id": second, "after": [first]}]
            self.call("import_todos", [line | {"text": "Work"} for line in lines])
        return None

    def choose_scopes(self):
        return self.random.sample(SCOPES, self.random.choice([0, 1, 1]))

    def ttl(self):
        return self.random.randint(1, 3)

    def new_name(self, kind):
        self.names_used += 1
        return f"{kind}_{self.name}_{self.life}_{self.names_used}"

    def call(self, method, *arguments, **options):
        self.sent.append(request := json.dumps([method, arguments, options]))
        self.send(request)

    def send(self, request):
        method, arguments, options = json.loads(request)
        self.note("sent", request=request)
        try:
            result = getattr(self.goal, method)(*arguments, **options)
        except Error as error:
            self.note("error", request=request, **described(error))
            return
        answer = result.as_json()
        proof = {
            "operation_id": answer.get("operation_id"),
            "receipt": answer.get("original_receipt"),
        }
        self.note("told", request=request, status=result.status, cursor=result.cursor, **proof)
        if result.status == "applied" and (lease := getattr(result, "lease", None)):
            self.leases = [kept for kept in self.leases[-4:] if kept.todo_id != lease.todo_id]
            if method != "revoke" and lease.status == "active":
                self.leases.append(lease)

    def note(self, event, **fields):
        journal.note(self.journal_path, event, agent=self.name, **fields)


def described(error):
    return {"code": error.code, "is_refusal": isinstance(error, Refused), "message": error.message}


def main():
    # Under libfaketime 0.9.10 the system call behind Python's sleep fails.
    time.sleep = lambda seconds: select.select([], [], [], seconds)
    if mutation := os.environ.get("FLEET_MUTATION"):
        mutations.apply(mutation)
    if sys.argv[1] != "work":
        command_main()
    settings = json.loads(sys.argv[2])
    try:
        Agent(**settings).work()
    except Exception:
        crash = {"agent": settings["name"], "message": traceback.format_exc()}
        journal.note(settings["journal_path"], "crashed", **crash)


if __name__ == "__main__":
    main()
