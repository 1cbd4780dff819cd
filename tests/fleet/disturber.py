"""What goes wrong around the fleet, in an order that a seed decides."""

import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from loopx_sqlite import Goal
from loopx_sqlite.goals import registry_edit
from tests.fleet.agent import GOAL_ID, OPEN_TODOS
from tests.fleet.fleet import SANDBOXES
from tests.support.cli import EXECUTABLE

PROVIDERS = ("sqlite", "file", "postgresql")
TO_PROCESSES = ("kill_container", "kill_run", "pause_container", "stop_agent")
TO_THE_CACHES = ("spoil_caches",)
TO_THE_GOAL = ("step_clock", "unregister", "move_and_return", "back_up")


def disturb(fleet, lanes, is_enough):
    """A lane is a list of `Disturber`'s methods. Lanes run side by side, until each is done."""
    disturbers = [Disturber(fleet, kinds) for kinds in lanes]

    def is_over():
        return all(each.has_done_all for each in disturbers) and is_enough()

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda each: each.go_on_until(is_over), disturbers))


class Disturber:
    def __init__(self, fleet, kinds):
        self.fleet, self.kinds = fleet, kinds
        self.random = random.Random(f"{fleet.seed} {kinds}")
        self.has_done_all = False
        self._backups = 0
        self._cached = {}  # By file name, everything that it has been seen to hold.

    def go_on_until(self, is_over):
        try:
            while True:
                for kind in self.random.sample(self.kinds, len(self.kinds)):
                    time.sleep(self.random.uniform(0.1, 0.6))
                    if is_over():
                        return
                    getattr(self, kind)()
                self.has_done_all = True
        finally:
            self.has_done_all = True  # So that a failure here ends the other lanes too.

    def kill_container(self):
        name = self._choose_agent()
        self.fleet.note("killed", agent=name)
        self.fleet.kill(name)
        self.fleet.start(name)

    def kill_run(self):
        """`run` itself, so that its guardian has to stop the command."""
        for name in self.random.sample(list(SANDBOXES), len(SANDBOXES)):
            if runs := self._foreground(name)[1:]:
                self.fleet.note("killed_run", agent=name)
                _send(runs[:1], signal.SIGKILL)
                return

    def pause_container(self):
        """All of it, guardians too."""
        name = self._choose_agent()
        self.fleet.note("paused", agent=name)
        self._stop(self.fleet.pids(name))
        self.fleet.note("paused", agent=name)

    def stop_agent(self):
        """With its `run`, but not the guardian."""
        name = self._choose_agent()
        self.fleet.note("stopped", agent=name)
        self._stop(self._foreground(name))

    def step_clock(self):
        for offset_seconds in self.random.choice([(4, 0), (-4, 0), (2, -2, 0)]):
            self.fleet.set_clock(offset_seconds)
            time.sleep(self.random.choice([0.05, 0.1, 0.4]))

    def unregister(self):
        name = self._choose_agent()
        self.fleet.note("unregistered", agent=name)
        with Goal.open(GOAL_ID, self.fleet.registry) as goal:
            registry_edit.remove_agents(goal.registry(), GOAL_ID, [name])
            time.sleep(self.random.uniform(0.2, 0.8))
            goal.add_agents(name)

    def move_and_return(self):
        home = self.fleet.provider
        for provider in self.random.choice([p for p in PROVIDERS if p != home]), home:
            words = "goal", "move", "--to", provider, "--execute"
            if self.random.random() < 0.3:
                with suppress(subprocess.TimeoutExpired):  # It is killed, and must be run again.
                    self._command(*words, timeout=self.random.uniform(0.2, 0.8))
            self._command(*words)

    def back_up(self):
        self._backups += 1
        suffix = "json" if self.fleet.provider == "file" else "sqlite"
        name = f"backup-{self._backups}.{suffix}"
        self.fleet.note("backup", name=name)
        self._command("db", "backup", "--to", self.fleet.directory / name)

    def spoil_caches(self):
        """With what they held before, what another Goal's or another bucket's held, or scraps."""
        self._cached = self._cached or _caches_of_another_goal(self.fleet.directory / "another")
        for path in _caches(self.fleet.project):
            with suppress(FileNotFoundError), open(path, "r+b") as file:
                content = file.read()
                torn = content[: self.random.randrange(len(content) + 1)]
                spoilt = [content, torn, self.random.randbytes(len(content))]
                # A whole witness of another history is no cache: it is evidence of a rollback.
                if not path.name.startswith("witness-"):
                    (seen := self._cached.setdefault(path.name, [])).append(content)
                    elsewhere = self.random.choice(list(self._cached.values()))
                    spoilt += [seen[0], self.random.choice(seen), self.random.choice(elsewhere)]
                if (chosen := self.random.choice(spoilt)) != content:
                    file.seek(0)
                    file.write(chosen)
                    file.truncate()
                    self.fleet.note("spoilt", name=path.name)

    def _choose_agent(self):
        return self.random.choice(list(SANDBOXES))

    def _foreground(self, name):
        """The agent and its `run`, whose guardian and command are in other process groups."""
        found = []
        for pid in self.fleet.pids(name):
            with suppress(ProcessLookupError):
                if os.getpgid(pid) == self.fleet.processes[name].pid:
                    found.append(pid)
        return found[:2]

    def _stop(self, pids):
        _send(pids, signal.SIGSTOP)
        time.sleep(self.random.choice([0.2, 0.7, 0.7, 3.5]))  # The last outlasts any lease.
        _send(pids, signal.SIGCONT)

    def _command(self, *words, timeout=120):
        command = [*EXECUTABLE, "--registry", self.fleet.registry, *words, "--goal-id", GOAL_ID]
        self.fleet.note("command", words=list(map(str, words)))
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
        if done.returncode:
            self.fleet.note("crashed", agent="operator", message=done.stdout + done.stderr)


def _caches(project):
    found = (project / ".loopx" / "runtime" / "loopx-sqlite").rglob("*")
    return sorted(path for path in found if path.is_file() and path.suffix != ".tmp")


def _caches_of_another_goal(project):
    """It has the same id, and has finished and pruned Todos that the fleet has not."""
    registry, holder = project / ".loopx" / "registry.json", {"owner": "a", "idempotency_key": "k"}
    with Goal.create(GOAL_ID, registry, agents=["a"], keep_finished=0) as goal:
        for todo_id in (f"todo_first_{number}" for number in range(OPEN_TODOS)):
            goal.add_todo("Other work", todo_id=todo_id)
            goal.acquire(todo_id, **holder)
            goal.complete_todo(todo_id, **holder, current_version=True)
    found = [path for path in _caches(project) if not path.name.startswith("witness-")]
    return {path.name: [path.read_bytes()] for path in found}


def _send(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
