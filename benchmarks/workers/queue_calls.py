"""The workloads of a queue, the same for every system.

A client has these methods:
    create(owners), connect(owner), close()
    add(text)           put one task on the queue
    work()              claim and complete the next task; returns its id, or None if none is ready
    with_lease(action)  hold a task while `action(renew)` runs
    unfinished()        how many tasks the store itself says are not done
"""

import time
from uuid import uuid4

from serving import serve, timed

DRAIN_LIMIT_SECONDS = 300


def new_client(system, name, directory, interface="library"):
    if system == "etcd":
        from etcd_client import Etcd

        return Etcd(name)
    if system == "absurd":
        from absurd_client import Absurd

        return Absurd(name)
    from our_clients import INTERFACES

    return INTERFACES[interface](system, name, directory)


class Calls:
    client = None

    def create(self, owners, tasks, **queue):
        self.client = new_client(**queue)
        self.client.create(owners)
        self.client.connect(owners[0])
        for _ in range(tasks):
            self._add()
        self.close()

    def open(self, owner, **queue):
        self.client = new_client(**queue)
        self.client.connect(owner)

    def close(self):
        if self.client:
            self.client.close()
        self.client = None

    def time_renewals(self, count):
        times = []
        self.client.with_lease(lambda renew: times.extend(timed(renew)[0] for _ in range(count)))
        assert len(times) == count
        return times

    def time_tasks(self, count):
        """The backlog stays as it is: each task is replaced, untimed."""
        times = []
        for _ in range(count):
            times.append(timed(self._work)[0])
            self._add()
        return times

    def time_lives(self, count):
        """A task's whole life: it is added, claimed and completed."""
        return [timed(lambda: (self._add(), self._work()))[0] for _ in range(count)]

    def drain(self, start):
        time.sleep(max(0, start - time.monotonic()))
        share = {"tasks": [], "times": [], "end": start}
        while True:
            milliseconds, task = timed(self.client.work)
            if task is None:
                return share
            share["tasks"].append(task)
            share["times"].append(milliseconds)
            share["end"] = time.monotonic()
            assert share["end"] < start + DRAIN_LIMIT_SECONDS, "the drain is too slow to finish"

    def claim(self):
        return self.client.claim()

    def complete(self, **request):
        result = self.client.complete(request)
        return {"status": result.status, "cursor": result.as_json()["cursor"]}

    def unfinished(self):
        return self.client.unfinished()

    def _add(self):
        self.client.add(f"Task {uuid4().hex[:12]}")

    def _work(self):
        assert self.client.work() is not None


calls = Calls()
serve(calls)
calls.close()
