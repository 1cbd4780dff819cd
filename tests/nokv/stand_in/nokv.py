"""A stand-in for NoKV's SDK, 0.11.1, and for the server behind it.

Put this directory on PYTHONPATH. The first etcd endpoint names a directory, and all processes that
name the same one share a server. test_stand_in.py holds it and a real NoKV to the same answers.
"""

import fcntl
import os
import pickle
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace

__version__ = "0.11.1"
API_VERSION = 1


class WorkspaceIncarnationMismatch(RuntimeError):
    def __init__(self, expected):
        super().__init__("the workbench has another incarnation")
        self.expected = expected


class RoutingConfig:
    @staticmethod
    def etcd(endpoints, key_prefix="/nokv/control", lease_ttl_seconds=10):
        if not endpoints:
            raise ValueError("no endpoint")
        return endpoints[0]


class ObjectStoreConfig:
    @staticmethod
    def s3(bucket, **options):
        return {"bucket": bucket, **options}


@contextmanager
def server(directory):
    """The server's state, held alone and saved afterwards, whatever is raised.

    `faults` is a script of `call:fault`. Each waits for that call, once those before it are spent.
    `call:sound` lets one call pass unharmed.
    """
    with open(os.open(Path(directory, "state"), os.O_RDWR | os.O_CREAT), "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        state = SimpleNamespace(
            version=0, workbenches={}, attempts={}, succeeded=set(), faults=[], in_flight=[]
        )
        if saved := file.read():
            state = pickle.loads(saved)
        try:
            yield state
        finally:
            file.seek(0)
            pickle.dump(state, file)


def new_incarnation(state, workbench):
    """An empty workbench, in place of any of that name. The same steps give the same ids."""
    state.version += 1
    before = state.workbenches.get(workbench)
    number = int(before.incarnation, 16) + 1 if before else 0xA << 124
    state.workbenches[workbench] = SimpleNamespace(incarnation=f"{number:032x}", values={})


def deliver(state):
    """Let the writes that were held up arrive. Nobody hears of their refusal."""
    while state.in_flight:
        write = state.in_flight.pop(0)
        if not _refusal(state, write):
            _apply(state, write)


def _refusal(state, write):
    if not (workbench := state.workbenches.get(write.workbench)):
        return FileNotFoundError("no such workbench")
    if write.fence not in (None, workbench.incarnation):
        return WorkspaceIncarnationMismatch(write.fence)
    _, generation = workbench.values.get(write.path, (None, None))
    if generation == write.expected_generation:
        return None
    if generation is None:
        return FileNotFoundError("no such path")
    return RuntimeError("stale") if write.expected_generation else FileExistsError("path exists")


def _apply(state, write):
    state.version += 1
    generation = (write.expected_generation or 0) + 1
    state.workbenches[write.workbench].values[write.path] = write.body, generation


class Client:
    def __init__(self, root_id, routing, object_store, **options):
        self._directory = routing
        # Real errors can quote the configuration, so these all do.
        self._failure = f"no answer from {routing} or {object_store}"
        if not os.path.isdir(routing):
            raise ValueError(self._failure)

    def create_workspace(self, workbench):
        with self._call("create") as (state, _):
            if workbench in state.workbenches:
                raise RuntimeError("workbench exists")
            new_incarnation(state, workbench)
            return _summary(state, workbench)

    def find_workspaces(self, committed_only=False, cursor=None, limit=100):
        with self._call("find") as (state, fault):
            if fault == "malformed":
                return {"workspaces": None}
            if fault == "circle":
                return {"workspaces": [], "next_cursor": b"again"}
            version, start = map(int, cursor.split()) if cursor else (state.version, 0)
            if version != state.version:
                raise RuntimeError("the root was written to since that cursor was made")
            names, end = sorted(state.workbenches), start + limit
            found = [{"workspace": _summary(state, name)} for name in names[start:end]]
            if fault == "then_written":
                state.version += 1
            following = b"%d %d" % (version, end) if end < len(names) else None
            return {"workspaces": found, "next_cursor": following}

    def read(self, workbench, path):
        with self._call("read") as (state, fault):
            if (
                workbench not in state.workbenches
                or path not in state.workbenches[workbench].values
            ):
                raise FileNotFoundError("no such workbench or path")
            body, generation = state.workbenches[workbench].values[path]
            metadata = _summary(state, workbench) | {"path": path, "generation": generation}
            if fault == "other_path":
                metadata["path"] = "metadata/other.json"
            elif fault == "then_replaced":
                new_incarnation(state, workbench)
            return {"bytes": body, "metadata": metadata}

    def publish_bytes(
        self,
        workbench,
        path,
        data,
        content_type="application/octet-stream",
        expected_generation=None,
        operation_id=None,
        artifact_revision_id=None,
        expected_workspace_incarnation_id=None,
    ):
        ids = {"operation_id": operation_id, "artifact_revision_id": artifact_revision_id}
        write = SimpleNamespace(
            workbench=workbench,
            path=path,
            body=bytes(data),
            expected_generation=expected_generation,
            fence=expected_workspace_incarnation_id,
        )
        with self._call("publish") as (state, fault):
            generation = (expected_generation or 0) + 1
            answer = {"workbench": workbench, "path": path, "generation": generation, **ids}
            inputs = answer, sha256(data).digest()
            if any(state.attempts.setdefault(id_, inputs) != inputs for id_ in ids.values()):
                raise RuntimeError("these ids were used for another write, or aborted")
            if operation_id in state.succeeded:
                if state.workbenches[workbench].values[path] != (data, generation):
                    raise RuntimeError("this write succeeded, and was replaced since")
                return answer
            if fault == "request_lost":
                state.attempts[operation_id] = "aborted"
                raise RuntimeError(self._failure)
            if fault == "late":
                state.in_flight.append(write)
                raise RuntimeError(self._failure)
            if fault == "overtaken":
                deliver(state)
            if fault == "other_fence":
                raise WorkspaceIncarnationMismatch("f" * 32)
            if fault == "false_exists":
                raise FileExistsError(self._failure)
            if fault in ("replaced", "fence_ignored"):
                new_incarnation(state, workbench)
            if fault != "fence_ignored" and (refusal := _refusal(state, write)):
                raise refusal
            if fault != "false_success":
                _apply(state, write)
                state.succeeded.add(operation_id)
            if fault == "reply_lost":
                raise RuntimeError(self._failure)
            return answer | {"generation": generation + 1} if fault == "wrong_echo" else answer

    @contextmanager
    def _call(self, call):
        with server(self._directory) as state:
            fault = None
            if state.faults and state.faults[0].startswith(f"{call}:"):
                fault = state.faults.pop(0).partition(":")[2]
            if fault == "down":
                raise RuntimeError(self._failure)
            yield state, fault


def _summary(state, workbench):
    incarnation = state.workbenches[workbench].incarnation
    return {"workbench": workbench, "workspace_incarnation_id": incarnation}
