"""Have real LoopX build the Goal `example-goal`, with agents agent-a, agent-b and agent-c.

    python -m tools.peer.make_goal DIRECTORY sqlite|file|legacy [--empty]

The registry is DIRECTORY/.loopx/registry.json and the runtime root DIRECTORY/rt. `legacy` is an
unpromoted Goal, made by release 1.1.0. Prints the ids of the Todos, by name.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from tools.peer.loopx import Peer, PeerError

GOAL_ID = "example-goal"
AGENTS = ("agent-a", "agent-b", "agent-c")
KINDS = ("sqlite", "file", "legacy")
_FILE_BY_DEFAULT = {
    "schema_version": "loopx_goal_storage_defaults_v1",
    "new_goal_provider": "file",
    "canonical_creation": True,
    "new_goal_handoff_mode": "hard_lease",
}


def make_goal(peer, directory, kind, *, empty=False):
    """Returns the ids of the Todos `work`, `other`, `claimed`, `excluded` and `waiting`."""
    directory = Path(directory).resolve()
    directory.mkdir(parents=True, exist_ok=True)
    if any(directory.iterdir()):
        raise PeerError(f"{directory} is not empty")
    place = ["--registry", directory / ".loopx/registry.json", "--runtime-root", directory / "rt"]

    def loopx(words, *more):
        arguments = ["--format", "json", *place, *words.split(), *more]
        result = peer.run(*arguments, old=kind == "legacy", cwd=directory)
        if result.status:
            raise PeerError(f"loopx {words} failed: {result.stdout}{result.stderr}")
        return result.json

    def add(text, *options):
        words = f"todo add --goal-id {GOAL_ID} --role agent --task-class advancement_task"
        return loopx(words, "--text", text, *options)["todo_id"]

    if kind == "file":
        defaults = directory / "storage.json"
        defaults.write_text(json.dumps(_FILE_BY_DEFAULT))
        storage = ["--namespace", "goal_storage", "--config-json", defaults]
        plan = loopx("machine-config preview", *storage)["plan_revision"]
        loopx("machine-config apply --execute", *storage, "--expected-plan-revision", plan)
        defaults.unlink()
    objective = ["--project", directory, "--objective", "Ship it"]
    loopx(f"bootstrap --goal-id {GOAL_ID} --no-global-sync", *objective)
    loopx(f"configure-goal --goal-id {GOAL_ID} --execute --registered-agent", ",".join(AGENTS))
    if empty:
        return {}
    work = add("Do the work")
    return {
        "work": work,
        "other": add("Do other work"),
        "claimed": add("Claimed work", "--claimed-by", "agent-a"),
        "excluded": add("Not for agent-b", "--excluded-agent", "agent-b"),
        "waiting": add("After the work", "--resume-when", f"todo_done:{work}"),
    }


def copy_goal(source, destination):
    """Copy a Goal that no one has open, and point its registries at the copy."""
    source, destination = Path(source).resolve(), Path(destination).resolve()
    shutil.copytree(source, destination, dirs_exist_ok=True)
    for registry in destination.glob("*/registry*.json"):
        registry.write_text(registry.read_text().replace(str(source), str(destination)))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory")
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--empty", action="store_true", help="add no Todos")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch, Peer(scratch) as peer:
            todos = make_goal(peer, options.directory, options.kind, empty=options.empty)
    except PeerError as error:
        parser.exit(1, f"{error}\n")
    print(json.dumps(todos, indent=2))


if __name__ == "__main__":
    main()
