"""One commit, fault by fault: what it reports, what it left, and what a resend then does."""

import json
import os
import signal
import traceback

import pytest

from loopx_sqlite.contract.errors import Error, OutcomeUnknown
from loopx_sqlite.contract.store import Applied, Conflict
from tests.nokv.faults import CASES, case_name, summary
from tests.nokv.servers import SECRET
from tests.nokv.stand_in import nokv as stand_in
from tests.support.cli import call
from tests.support.stores import append, grow, on_nokv, request

STALE, EXISTS = "provider_revision_mismatch", "operation_id_exists"


def hold_up(site, sent):
    """Send a commit that has not arrived when its sender gives up."""
    site.server.inject("publish:late")
    with pytest.raises(OutcomeUnknown, match="may still land"):
        site.open().commit(sent)


@pytest.mark.parametrize("case", CASES, ids=case_name)
def test_a_commit_says_failed_only_if_it_wrote_nothing_and_never_shows_a_secret(faulty, case):
    basis = None if case.first_commit else append(faulty.open(), 1)[1].revision
    body = {"operation_id": "op-new", "next_projection": {}, "events": [], "receipts": []}
    faulty.server.inject(*case.faults.split())

    stdin = json.dumps(body | {"expected_provider_revision": basis})
    done = call("store", "commit", *faulty.arguments, stdin=stdin)

    assert summary(done.json) == case.result
    assert (b"op-new" in (faulty.durable() or [b""])[0]) == case.written
    assert SECRET not in done.stdout + done.stderr
    assert ("Nothing was written" in done.stdout) == (done.json["status"] == "failed")
    with faulty.server.state() as state:
        assert state.faults == []


@pytest.mark.parametrize("fault", ["find:down", "read:down", "publish:request_lost"])
def test_a_traceback_holds_nothing_that_the_sdk_said(faulty, fault):
    faulty.server.inject(fault)

    with pytest.raises(Error) as raised:
        faulty.open().commit(request(1))

    assert SECRET not in "".join(traceback.format_exception(raised.value))


def test_a_resend_after_a_lost_request_has_new_ids_and_applies(faulty):
    store = faulty.open()
    faulty.server.inject("publish:request_lost")
    with pytest.raises(OutcomeUnknown):
        store.commit(request(1))

    assert store.commit(request(1)) == store.head()[:3]


def test_a_write_that_lands_late_is_a_conflict_to_its_resend_and_has_a_receipt(faulty):
    store = faulty.open()
    hold_up(faulty, request(1))
    assert store.receipt("op-1") is None

    faulty.server.deliver_late_writes()

    assert store.commit(request(1)) == Conflict(STALE, 1, store.receipt("op-1").revision)


def test_a_write_that_arrives_after_its_resend_does_not_act_twice(faulty):
    store = faulty.open()
    hold_up(faulty, request(1))
    store.commit(request(1))
    append(store, 2)
    before = faulty.durable()

    faulty.server.deliver_late_writes()

    assert faulty.durable() == before


@pytest.mark.parametrize(
    ("rival", "kind"),
    [({}, None), ({"events": []}, EXISTS), ({"operation_id": "rival"}, STALE)],
    ids=["the same commit", "another body", "another operation"],
)
@pytest.mark.parametrize("commits", [0, 1])
def test_a_race_lost_at_the_server_is_settled_by_what_won(faulty, commits, rival, kind):
    store = grow(faulty.open(), commits)
    basis = store.fingerprint(commits)
    hold_up(faulty, request(2, basis, **rival))
    faulty.server.inject("publish:overtaken")

    result = store.commit(request(2, basis))

    head = store.head()
    assert head.cursor == commits + 1
    assert result == (Conflict(kind, head.cursor, head.revision) if kind else Applied(*head[:3]))


def between_publish_and_readback(monkeypatch, act):
    publish = stand_in.Client.publish_bytes

    def once(*arguments, expected_workspace_incarnation_id, **options):
        monkeypatch.setattr(stand_in.Client, "publish_bytes", publish)
        answer = publish(*arguments, **options)
        act()
        return answer

    monkeypatch.setattr(stand_in.Client, "publish_bytes", once)


def test_a_commit_that_others_have_built_on_already_reads_back_as_applied(faulty, monkeypatch):
    between_publish_and_readback(monkeypatch, lambda: append(faulty.open(), 2))
    store = faulty.open()

    assert store.commit(request(1))[:2] == store.receipt("op-1")[:2]
    assert store.head().cursor == 2


def test_an_older_envelope_at_the_readback_proves_no_conflict(faulty, monkeypatch):
    store = grow(faulty.open(), 1)
    older = faulty.durable()
    append(store, 2)
    between_publish_and_readback(monkeypatch, lambda: faulty.server.overwrite(store.path, *older))

    with pytest.raises(OutcomeUnknown):
        append(store, 3)


def test_another_incarnations_history_at_the_readback_proves_no_conflict(faulty, monkeypatch):
    def replace_the_workbench():
        with faulty.server.state() as state:
            stand_in.new_incarnation(state, "wb")
        grow(faulty.open(), 2)

    between_publish_and_readback(monkeypatch, replace_the_workbench)

    with pytest.raises(OutcomeUnknown):
        faulty.open().commit(request(1))


@on_nokv
def test_a_forked_child_is_refused_instead_of_hanging_and_its_parent_goes_on(site):
    store = grow(site.open(), 1)

    if (child := os.fork()) == 0:
        signal.alarm(20)
        try:
            store.head()
        except Error as error:
            os._exit(error.code != "nokv_sdk_forked")
        finally:
            os._exit(2)

    assert os.waitpid(child, 0)[1] == 0
    assert append(store, 2)[1].cursor == 2
