"""A Goal as a queue, with default settings, through each of our three interfaces."""

import json
import subprocess
import sys
from itertools import count
from pathlib import Path
from uuid import uuid4

from loopx_sqlite import Busy, Goal, Refused

PROGRAM = Path(sys.executable).with_name("loopx-sqlite")


def until_not_busy(call, **request):
    """A wait that ends in `Busy` is resent, and counts towards the task's time."""
    while True:
        try:
            return call(**request)
        except Busy as busy:
            print(f"Resending after {busy.code}", file=sys.stderr)


class Library:
    def __init__(self, provider, name, directory):
        self._provider, self._name, self._directory = provider, name, directory
        self._registry = f"{directory}/.loopx/registry.json"

    def create(self, owners):
        options = {"runtime_root": f"{self._directory}/rt", "provider": self._provider}
        Goal.create(self._name, self._registry, agents=owners, **options).close()

    def connect(self, owner):
        self._owner, self._goal = owner, Goal.open(self._name, self._registry)
        self._goal.describe()  # Goal.open is lazy, and no system's connecting is timed.

    def close(self):
        self._goal.close()

    def add(self, text):
        self._goal.add_todo(text)

    def claim(self):
        """What proves the lease on the next Todo, or None if none is ready."""
        holder = self._new_holder()
        try:
            lease = until_not_busy(self._goal.acquire_next, **holder).lease
        except Refused as refusal:
            if refusal.code != "no_todo_ready":
                raise
            return None
        return holder | {"todo_id": lease.todo_id, "expected_version": lease.version}

    def renew(self, proof):
        assert self._goal.renew(**proof).status == "applied"

    def complete(self, proof):
        return until_not_busy(self._goal.complete_todo, **proof)

    def work(self):
        if proof := self.claim():
            assert self.complete(proof).status == "applied"
            return proof["todo_id"]
        return None

    def with_lease(self, action):
        self.add(f"Renewed {uuid4()}")
        proof = self.claim()

        def renew():
            self.renew(proof)
            proof["expected_version"] += 1

        action(renew)
        self.complete(proof)

    def unfinished(self):
        return sum(todo["status"] != "done" for todo in self._goal.todos())

    def _new_holder(self):
        return {"owner": self._owner, "idempotency_key": uuid4().hex}


class Command(Library):
    """Every call is a new process, and nothing keeps the store open in between."""

    def connect(self, owner):
        self._owner = owner

    def close(self):
        pass

    def add(self, text):
        self._run("todo add", {"text": text})

    def claim(self):
        holder = self._new_holder()
        lease = self._run("task-lease acquire --next", holder)["lease"]
        return holder | {"todo_id": lease["todo_id"], "expected_version": lease["version"]}

    def renew(self, proof):
        self._run("task-lease renew", proof)

    def complete(self, proof):
        self._run("todo complete", proof)

    def work(self):
        proof = self.claim()
        self.complete(proof)
        return proof["todo_id"]

    def _command(self, words, options):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        goal = f"--goal-id={self._name}"
        return [PROGRAM, "--registry", self._registry, *words.split(), goal, *flags]

    def _run(self, words, options):
        command = self._command(words, options | {"format": "json"})
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        assert done.returncode == 0, done.stdout
        return json.loads(done.stdout)


class Mcp(Command):
    """Plain JSON-RPC to `loopx-sqlite mcp`, so that no client library's time is counted."""

    def connect(self, owner):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 1, "text": True}
        self._server = subprocess.Popen(self._command("mcp", {"owner": owner}), **pipes)
        self._request_ids = count(1)
        client = {"name": "benchmark", "version": "1"}
        self._ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._send(method="notifications/initialized")

    def close(self):
        self._server.communicate(timeout=60)

    def add(self, text):
        self._use("add_todo", text=text)

    def work(self):
        self._use("take_todo")
        return self._use("complete_todo")

    def _use(self, tool, **arguments):
        result = self._ask("tools/call", name=tool, arguments=arguments)
        assert not result.get("isError"), result
        return result["content"][0]["text"]

    def _ask(self, method, **parameters):
        request_id = next(self._request_ids)
        self._send(id=request_id, method=method, params=parameters)
        answers = map(json.loads, self._server.stdout)
        answer = next(answer for answer in answers if answer.get("id") == request_id)
        assert "result" in answer, answer
        return answer["result"]

    def _send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self._server.stdin)


INTERFACES = {"library": Library, "command": Command, "mcp": Mcp}
