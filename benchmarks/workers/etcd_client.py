"""A queue on etcd: a task is a key that moves from ready/ to done/, under a claim with a lease."""

import os
import random

import grpc
from aetcd import rpc

TTL_SECONDS = 3600
CANDIDATES = 32
"""A worker picks at random among this many ready tasks, so that few claims collide."""


class Etcd:
    def __init__(self, name):
        self._prefix = name.encode()

    def create(self, owners):
        pass

    def connect(self, owner):
        self._owner = owner.encode()
        options = [("grpc.enable_http_proxy", 0)]
        self._channel = grpc.insecure_channel(os.environ["BENCH_ETCD"], options)
        self._keys = rpc.KVStub(self._channel)
        grant = rpc.LeaseGrantRequest(TTL=TTL_SECONDS)
        self._lease = rpc.LeaseStub(self._channel).LeaseGrant(grant).ID

    def close(self):
        self._channel.close()

    def add(self, text):
        key = b"%b/ready/%b" % (self._prefix, text.encode())
        self._keys.Put(rpc.PutRequest(key=key, value=text.encode()))

    def work(self):
        while ready := self._ready(limit=CANDIDATES).kvs:
            task = random.choice(ready)
            claim, done = (task.key.replace(b"/ready/", to) for to in (b"/claim/", b"/done/"))
            unchanged = {task.key: task.mod_revision, claim: 0}
            if claimed_at := self._commit_if(unchanged, self._put(claim, self._lease)):
                removals = [{"request_delete_range": {"key": key}} for key in (task.key, claim)]
                assert self._commit_if({claim: claimed_at}, *removals, self._put(done))
                return task.key.decode()
        return None

    def with_lease(self, action):
        """etcd's own keep-alive writes nothing to disk, so a renewal is a compare-and-put."""
        claim = self._prefix + b"/claim/renewed"
        revision = self._commit_if({}, self._put(claim, self._lease))

        def renew():
            nonlocal revision
            revision = self._commit_if({claim: revision}, self._put(claim, self._lease))
            assert revision

        action(renew)

    def unfinished(self):
        return self._ready(count_only=True).count

    def _ready(self, **options):
        keys = {"key": self._prefix + b"/ready/", "range_end": self._prefix + b"/ready0"}
        return self._keys.Range(rpc.RangeRequest(**keys, **options))

    def _put(self, key, lease=0):
        return {"request_put": {"key": key, "value": self._owner, "lease": lease}}

    def _commit_if(self, revisions, *steps):
        """The new revision, or None if one of these keys has changed."""
        unchanged = [
            {"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": revision}
            for key, revision in revisions.items()
        ]
        answer = self._keys.Txn(rpc.TxnRequest(compare=unchanged, success=steps))
        return answer.header.revision if answer.succeeded else None
