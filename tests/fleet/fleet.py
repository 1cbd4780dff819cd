"""A project with one Goal, and agents that each have a pid namespace, a user and a worktree."""

import glob
import json
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from threading import Event, Thread

from loopx_sqlite import Goal, testing
from tests.fleet import agent, checker, journal
from tests.support import isolation
from tests.support.isolation import ALICE, BOB, CAROL, TEAM, Sandbox

# Two have the same pid, as the first processes of two containers do. One is root.
SANDBOXES = {
    "alice": Sandbox(pid=1, uid=ALICE, groups=[TEAM]),
    "bob": Sandbox(pid=1, uid=BOB, groups=[TEAM], umask=0o077),
    "carol": Sandbox(pid=12, uid=CAROL, groups=[TEAM]),
    "root": Sandbox(pid=7),
}
_PATIENCE_SECONDS = 90


class Fleet:
    """The agents work inside `with`. `weights` says how often they do each of `Agent`'s actions."""

    def __init__(self, directory, provider, seed, weights, mutation=""):
        self.directory, self.provider, self.seed = directory, provider, seed
        self.project = directory / "project"
        self.registry = self.project / ".loopx" / "registry.json"
        self.journal = directory / "journal"
        self.processes = {}
        self._weights, self._mutation = weights, mutation
        self._lives = dict.fromkeys(SANDBOXES, 0)
        self._clock_offset = 0
        self._is_over, self._pulse = Event(), Thread(target=self._note_pulses)

    def __enter__(self):
        self._make_project()
        self.set_clock(0)
        self._pulse.start()
        try:
            for name in SANDBOXES:
                self.start(name)
            self._wait_for_all("ready")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._is_over.set()
        self._pulse.join()
        for name in list(self.processes):
            self.kill(name)

    def finish(self):
        """Let each agent end what it is doing. Returns what the checker needs."""
        (self.directory / "stop").touch()
        self._wait_for_all("finished")
        with Goal.open(agent.GOAL_ID, self.registry) as goal:
            history = history_of(goal.authority.raw_store())
        backups = {}
        for path in self.directory.glob("backup-*"):
            with closing(
                testing.open_store(path, agent.GOAL_ID if path.suffix != ".json" else None)
            ) as store:
                backups[path.name] = [commit.operation_id for commit in history_of(store)]
        return checker.Record(journal.read(self.journal), history, backups)

    def start(self, name):
        self._lives[name] += 1
        settings = {
            "name": name,
            "life": self._lives[name],
            "seed": self.seed,
            "journal_path": str(self.journal),
            "stop_path": str(self.directory / "stop"),
            "worktree": str(self.directory / name),
            "weights": self._weights,
        }
        [library] = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
        environment = {
            "HOME": self.directory,
            "PYTHONPATH": Path(__file__).parents[2],
            "FLEET_MUTATION": self._mutation,
            "LD_PRELOAD": library,
            "FAKETIME_TIMESTAMP_FILE": self.directory / "clock",
            "FAKETIME_NO_CACHE": 1,
            "FAKETIME_DONT_FAKE_MONOTONIC": 1,
            "FAKETIME_DISABLE_SHM": 1,
            "NO_FAKE_STAT": 1,
            "FAKE_UTIME": 0,
        }
        variables = [f"{key}={value}" for key, value in environment.items()]
        program = sys.executable, "-m", agent.__name__, "work", json.dumps(settings)
        self.processes[name] = subprocess.Popen(
            SANDBOXES[name].command("env", *variables, *program),
            cwd=self.directory / name / "src",
            start_new_session=True,
        )

    def kill(self, name):
        process = self.processes.pop(name)
        if process.poll() is None:
            isolation.kill(process.pid)
            process.wait()

    def pids(self, name):
        """Everything in the agent's namespace, the agent itself first."""
        inside = isolation.descendants(self.processes[name].pid)
        return inside if SANDBOXES[name].pid == 1 else inside[1:]

    def set_clock(self, offset_seconds):
        """Containers share their host's wall clock, so it steps for all of them at once."""
        step = {"seconds": offset_seconds - self._clock_offset}
        self.note("clock", **step)
        (staged := self.directory / "clock.new").write_text(f"{offset_seconds:+}\n")
        staged.chmod(0o644)
        staged.replace(self.directory / "clock")
        self.note("clock", **step)  # The step lies between the two notes.
        self._clock_offset = offset_seconds

    def note(self, event, **fields):
        journal.note(self.journal, event, **fields)

    def _note_pulses(self):
        """A gap between two shows that the machine stalled, and every guardian with it."""
        while not self._is_over.wait(0.1):
            self.note("pulse")

    def _wait_for_all(self, event):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            notes = journal.read(self.journal)
            if SANDBOXES.keys() <= {n["agent"] for n in notes if n["event"] in (event, "crashed")}:
                return
            assert time.monotonic() < deadline, f"not every agent is {event}: {notes[-10:]}"
            time.sleep(0.1)

    def _make_project(self):
        (self.project / "src").mkdir(parents=True)
        (self.project / "src" / "a.py").touch()
        self.journal.touch()
        (self.directory / ".gitconfig").write_text("[safe]\ndirectory = *\n")
        git = ["git", "-C", self.project, "-c", "user.name=Test", "-c", "user.email=test@invalid"]
        for words in (
            ["init", "-q"],
            ["remote", "add", "origin", "https://git.invalid/fleet"],  # Only ever read as a name.
            ["add", "-A"],
            ["commit", "-qm", "Start"],
            *(["worktree", "add", "-q", self.directory / name] for name in SANDBOXES),
        ):
            subprocess.run([*git, *words], check=True)
        for path in self.directory.rglob("*"):
            os.chown(path, ALICE, TEAM)
            path.chmod(0o2770 if path.is_dir() else 0o660)
        options = {"provider": self.provider, "agents": list(SANDBOXES), "keep_finished": 2}
        with Goal.create(agent.GOAL_ID, self.registry, **options) as goal:
            goal.add_todo("Run", todo_id="todo_relay", priority=agent.RELAY)
            for number in range(agent.OPEN_TODOS):
                goal.add_todo(
                    "Work", todo_id=f"todo_first_{number}", task_repository=agent.REPOSITORY
                )


def history_of(store):
    commits, has_more = [], True
    while has_more:
        transactions, has_more = store.scan(len(commits), 64)
        commits += [checker.Commit.of(entry, state.value()) for entry, state in transactions]
    return commits
