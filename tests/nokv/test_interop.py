"""LoopX's unmodified NoKV store and ours, on one server."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.nokv.faults import CASES, case_name, summary
from tests.nokv.servers import HERE
from tests.support.cli import call
from tests.support.stores import GOAL, everything, on_nokv
from tests.support.strategies import AWKWARD_KEYS, AWKWARD_NUMBERS, AWKWARD_TEXTS
from tools.peer.loopx import Peer, Worker

pytestmark = pytest.mark.interop


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    command = ["node", "--no-warnings", HERE / "loopx_store.mjs"]
    with Peer(tmp_path_factory.mktemp("peer")) as peer, Worker(command, env=peer.env) as worker:
        yield worker


@pytest.fixture
def loopx_on(node):
    """`loopx_on(site)` gives a function that calls one method of LoopX's store there."""

    def connect(site):
        settings = {k.removeprefix("LOOPX_NOKV_").lower(): v for k, v in site.environment.items()}
        config = {
            "root_id": settings["root_id"],
            "routing": {
                "kind": "etcd",
                "endpoints": settings["etcd_endpoints"].split(","),
                "key_prefix": settings.get("etcd_key_prefix", "/nokv/control"),
            },
            "object_store": {"kind": "s3"}
            | {name[3:]: value for name, value in settings.items() if name.startswith("s3_")},
        }
        node("open", config=config, env={"PYTHONPATH": os.environ["PYTHONPATH"]})
        options = {"tenant_id": "default", "goal_id": GOAL, "workbench": site.server.workbench}
        return lambda method, *args: node("store", options=options, method=method, args=args)

    yield connect
    node("close")


def ours(site, *words, request=None):
    return call("store", *words, *site.arguments, stdin=request and json.dumps(request)).json


def our_commit(site, request):
    return ours(site, "commit", request=request)


def request(name, basis, projection=None):
    return {
        "expected_provider_revision": basis,
        "operation_id": name,
        "next_projection": projection or {"by": name},
        "events": [projection or {}],
        "receipts": [{"of": name}],
    }


def awkward(number):
    scalars = AWKWARD_NUMBERS + AWKWARD_TEXTS
    return {key: scalars[(number * 7 + at) % len(scalars)] for at, key in enumerate(AWKWARD_KEYS)}


def saved(site):
    with site.server.state() as state:
        return state.workbenches


def put_back(site, workbenches):
    with site.server.state() as state:
        state.workbenches, state.in_flight = workbenches, []


@on_nokv
def test_taking_turns_each_reads_what_the_other_wrote(site, loopx_on):
    loopx, basis = loopx_on(site), None
    writers = partial(loopx, "commitAuthority"), partial(our_commit, site)
    assert loopx("loadAuthority") == ours(site, "head") == {"status": "missing"}

    for number in range(4):
        sent = request(f"op-{number}", basis, awkward(number))
        basis = writers[number % 2](sent)["provider_revision"]
        assert loopx("loadAuthority") == ours(site, "head")
    for resend in sent, sent | {"expected_provider_revision": basis}:
        assert writers[0](resend) == writers[1](resend)

    assert loopx("storeIdentity") == ours(site, "identity")
    assert loopx("scanCommitted", "1", 2) == ours(site, "scan", "--after", 1, "--limit", 2)
    for name in "op-0", "op-1", "never":
        assert loopx("readReceipt", name) == ours(site, "receipt", "--operation-id", name)


def test_the_same_commits_give_the_same_bytes(faulty, loopx_on):
    start, stored = saved(faulty), []
    for commit in partial(loopx_on(faulty), "commitAuthority"), partial(our_commit, faulty):
        put_back(faulty, start)
        basis = None
        for number in range(70):
            basis = commit(request(f"op-é{number}", basis, awkward(number)))["provider_revision"]
        stored.append(faulty.durable())

    assert stored[0] == stored[1]


@on_nokv
def test_racing_for_each_revision_exactly_one_wins(site, loopx_on):
    loopx, basis, winners = loopx_on(site), None, []
    writers = partial(loopx, "commitAuthority"), partial(our_commit, site)

    with ThreadPoolExecutor(2) as pool:
        for number in range(8):
            names = f"theirs-{number}", f"ours-{number}"
            sends = [pool.submit(writers[i], request(names[i], basis)) for i in (0, 1)]
            results = [send.result() for send in sends]
            statuses = [result["status"] for result in results]
            assert sorted(statuses) == ["applied", "conflict"], results
            winners.append(names[statuses.index("applied")])
            basis = results[statuses.index("applied")]["provider_revision"]

    assert [entry.operation_id for entry in everything(site.open())[2]] == winners
    assert loopx("loadAuthority") == ours(site, "head")


def both_under(site, loopx, sent, prepare):
    """What each tool answers and leaves behind, from the same start."""
    start = saved(site)
    for commit in partial(loopx, "commitAuthority"), partial(our_commit, site):
        put_back(site, start)
        prepare()
        result = commit(sent)
        result.pop("reason", None)
        site.server.deliver_late_writes()
        yield result, site.durable()


@pytest.mark.parametrize("case", CASES, ids=case_name)
def test_a_fault_gives_the_same_result_and_the_same_bytes(faulty, loopx_on, case):
    first = {} if case.first_commit else our_commit(faulty, request("first", None))
    sent = request("op", first.get("provider_revision"))

    (theirs, their_bytes), (mine, our_bytes) = both_under(
        faulty, loopx_on(faulty), sent, lambda: faulty.server.inject(*case.faults.split())
    )

    assert our_bytes == their_bytes
    assert (summary(mine), summary(theirs)) == (case.result, case.in_loopx or case.result)
    assert case.in_loopx or mine == theirs


@pytest.mark.parametrize(
    "rival", [request("op", None), request("op", None, {"other": 1}), request("rival", None)]
)
def test_a_race_lost_at_the_server_gives_the_same_result(faulty, loopx_on, rival):
    def prepare():
        faulty.server.inject("publish:late", "publish:overtaken")
        our_commit(faulty, rival)

    theirs, mine = both_under(faulty, loopx_on(faulty), request("op", None), prepare)

    assert mine == theirs
    assert mine[0]["status"] == ("applied" if rival == request("op", None) else "conflict")


@pytest.mark.parametrize(
    ("old", "new", "generation"),
    [(b"", b"", 2), (b"first", b"\xff", 1), (b'"of"', b'"if"', 1), (b"default", b"another", 1)],
    ids=["generation", "not UTF-8", "receipt", "tenant"],
)
def test_both_refuse_the_same_damage(faulty, loopx_on, old, new, generation):
    basis = our_commit(faulty, request("first", None))["provider_revision"]
    damaged = faulty.durable()[0].replace(old, new), generation
    faulty.server.overwrite(faulty.open().path, *damaged)

    for result, stored in both_under(faulty, loopx_on(faulty), request("op", basis), lambda: None):
        assert (summary(result), stored) == ("failed provider_protocol_violation", damaged)


def test_both_refuse_an_envelope_over_the_limit(faulty, loopx_on):
    sent = request("op", None, {"pad": "x" * (6 << 20)})  # It is stored three times.

    for result, stored in both_under(faulty, loopx_on(faulty), sent, lambda: None):
        assert (summary(result), stored) == ("failed authority_envelope_too_large", None)
