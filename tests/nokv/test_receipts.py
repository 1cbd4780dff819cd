"""The command receipt layer on a NoKV store."""

import pytest

from loopx_sqlite.contract.errors import OutcomeUnknown, Refused, StoreUnsupported
from loopx_sqlite.contract.store import Conflict
from loopx_sqlite.leases.operation import Operation
from loopx_sqlite.promoted import receipts
from tests.support.stores import GOAL, append, on_nokv, request


class Command(Operation):
    """Decided once, on an empty store, so each `run` after the first is a resend."""

    action, operation_id, receipt_schema = "count", "op-1", "count_receipt_v0"

    def __init__(self, request_digest="digest"):
        self.request_digest = request_digest

    def decide(self, facts):
        raise NotImplementedError

    def answers(self, receipt):
        return receipt["result"] == {"count": 1}

    def run(self, store):
        sent = request(1, receipts=[self.receipt(GOAL, {"count": 1})])
        return receipts.settle(store, self, receipts.send(store, sent), 0)


@on_nokv
def test_a_command_is_applied_and_its_resend_is_recovered_from_the_receipt(site):
    store = site.open()
    first = Command().run(store)
    append(store, 2)
    before = site.durable()

    again = Command().run(site.open())

    assert (first.status, first.result, first.provider) == ("applied", {"count": 1}, "nokv")
    assert again == first._replace(status="recovered")
    with pytest.raises(Refused, match="coordination_operation_identity_mismatch"):
        Command("another request").run(store)
    assert site.durable() == before


@pytest.mark.parametrize(
    ("faults", "status"),
    [("publish:reply_lost", "applied"), ("publish:reply_lost read:down", "recovered")],
)
def test_a_lost_reply_is_settled_by_the_store_or_else_from_the_receipt(faulty, faults, status):
    faulty.server.inject(*faults.split())

    assert Command().run(faulty.open()).status == status
    assert faulty.open().head().cursor == 1


@pytest.mark.parametrize(
    ("faults", "receipt_status", "resend_status"),
    [
        ("publish:request_lost", "missing", "applied"),
        ("publish:late", "missing", "recovered"),
        ("publish:reply_lost read:down read:down", "unavailable", "recovered"),
        ("publish:sound read:sound read:down", "unavailable", "recovered"),
    ],
)
def test_without_a_receipt_it_is_ambiguous_and_a_resend_acts_once(
    faulty, faults, receipt_status, resend_status
):
    store = faulty.open()
    faulty.server.inject(*faults.split())

    with pytest.raises(OutcomeUnknown, match="coordination_receipt_recovery_required") as raised:
        Command().run(store)
    faulty.server.deliver_late_writes()

    assert raised.value.facts["receipt_status"] == receipt_status
    assert Command().run(store).status == resend_status
    assert store.head().cursor == 1


def test_a_rivals_commit_and_a_refusal_by_the_fence_are_not_ambiguous(faulty):
    store = faulty.open()
    faulty.server.inject("publish:replaced")
    with pytest.raises(StoreUnsupported, match="store_identity_mismatch"):
        Command().run(store)

    _, rival = append(store, 2)

    assert Command().run(store) == Conflict("provider_revision_mismatch", 1, rival.revision)
