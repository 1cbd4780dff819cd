"""Writes the Goals of an archive in this directory. It is run by the release, not by today's code:

    RELEASE/bin/python write_goals.py /srv/goals

LOOPX_POSTGRES_DSN must name an empty database. Each Goal's expected.json is what the release itself
read back. Lock files are left out, because they name process ids.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from loopx_sqlite import Goal
from loopx_sqlite.cli.app import cli

GOAL_ID = "example-goal"
NOW = 1_893_456_000
HOLDER = {"owner": "agent-a", "idempotency_key": "execution-a"}
MARKDOWN = """\
## Agent Todo

- [ ] Do the work
  <!-- loopx:todo todo_id=todo_work task_class=advancement_task -->
- [ ] [P1] Café 日本語
  <!-- loopx:todo todo_id=todo_other task_class=advancement_task -->
"""


def opened():
    return Goal.open(GOAL_ID, ".loopx/registry.json", clock=lambda: NOW)


def run(*words):
    cli(["--registry", ".loopx/registry.json", *words, "--goal-id", GOAL_ID], standalone_mode=False)


def work(goal, renewals):
    goal.acquire("todo_work", **HOLDER, ttl_seconds=600, write_scopes=["src/"])
    for version in range(1, renewals + 1):
        goal.renew("todo_work", **HOLDER, expected_version=version, ttl_seconds=600)
    goal.acquire("todo_other", **HOLDER, ttl_seconds=600)
    goal.release("todo_other", **HOLDER, expected_version=1)
    expected = {
        "todos": {todo["todo_id"]: todo["text"] for todo in goal.todos()},
        "leases": [listed.lease.as_json() for listed in goal.leases()],
    }
    if goal.describe()["promoted"]:
        expected["history"] = [
            [entry.revision, entry.operation_id, entry.events, entry.receipts, state.digest]
            for entry, state in goal.authority.store().scan(0, 1000).transactions
        ]
    Path("expected.json").write_text(json.dumps(expected))


def promoted(provider, renewals=2):
    agents = ["agent-a", "agent-b"]
    Goal.create(GOAL_ID, ".loopx/registry.json", provider=provider, agents=agents).close()
    goal = opened()
    goal.add_todo("Do the work", todo_id="todo_work")
    goal.add_todo("[P1] Café 日本語", todo_id="todo_other")
    goal.add_todo("Finished", todo_id="todo_done")
    goal.acquire("todo_done", **HOLDER)
    goal.complete_todo("todo_done", **HOLDER, expected_version=1)
    goal.close()
    work(goal, renewals)
    return goal


def unpromoted():
    entry = {"id": GOAL_ID, "repo": os.getcwd(), "state_file": "STATE.md"}
    entry["coordination"] = {"registered_agents": ["agent-a", "agent-b"]}
    registry = {"common_runtime_root": f"{os.getcwd()}/.loopx/runtime", "goals": [entry]}
    os.mkdir(".loopx")
    Path(".loopx/registry.json").write_text(json.dumps(registry))
    Path("STATE.md").write_text(MARKDOWN)
    work(opened(), 2)


def die_once(pattern, text):
    """At the first change to a file after one that matches has come to hold `text`."""

    def hook(event, _):
        if event in ("os.rename", "os.link", "os.mkdir") and any(
            text in path.read_text() for path in Path().glob(pattern)
        ):
            os._exit(0)

    sys.addaudithook(hook)


def sqlite():
    goal = promoted("sqlite", 66)
    run("db", "backup", "--to", "backup.sqlite")
    goal.leases()
    os._exit(0)  # The newest commits stay in the WAL.


def file():
    promoted("file", 66)


def postgresql():
    promoted("postgresql", 66)
    dump = ["pg_dump", "--schema=loopx_sqlite", "--inserts", "--no-owner", "--no-comments"]
    text = subprocess.check_output([*dump, os.environ["LOOPX_POSTGRES_DSN"]], text=True)
    lines = (line for line in text.split("\n") if not line.startswith(("--", "\\", "SET ")))
    Path("dump.sql").write_text("\n".join(filter(None, lines)))


def unfinished_promotion():
    unpromoted()
    die_once("**/legacy-writer-fence-*.json", "import_plan_sha256")
    run("goal", "promote", "--execute")
    sys.exit("it finished")


def unfinished_move():
    promoted("sqlite").close()
    die_once("**/authority/provider-*.json", "sealed_at")
    run("goal", "move", "--to", "file", "--execute")
    sys.exit("it finished")


def unfinished_restore():
    promoted("sqlite").close()
    die_once("**/authority/provider-*.json", "sealed_at")
    run("db", "restore", "--from", "current", "--head-only", "--execute")
    sys.exit("it finished")


def restored():
    promoted("sqlite").close()
    run("db", "restore", "--from", "current", "--execute")


GOALS = [sqlite, file, postgresql, unpromoted, restored]
GOALS += [unfinished_promotion, unfinished_move, unfinished_restore]

if __name__ == "__main__":
    root = Path(sys.argv[1])
    for write in GOALS:
        (root / write.__name__).mkdir(parents=True)
        if not (child := os.fork()):
            os.chdir(root / write.__name__)
            write()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0, write.__name__
    for leftover in [*root.rglob("*.lock"), *root.rglob("*-shm")]:
        leftover.unlink()
