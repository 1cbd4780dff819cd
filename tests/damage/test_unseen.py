"""What cannot be seen. Each limit is pinned here, so that the docs stay true."""

from contextlib import closing
from pathlib import Path

import pytest

from loopx_sqlite import Refused, StoreDamaged, testing
from loopx_sqlite.contract.store import Applied
from tests.damage.specimen import damage_named, request_of


def audit(path):
    with closing(testing.open_store(path)) as store:
        return list(store.audit())


def assert_every_answer_is_true(specimen, cursor):
    goal = specimen.open()
    for name, (call, truth) in specimen.calls(cursor).items():
        assert call(goal) == truth, name


def test_nothing_sees_a_rollback_that_the_witness_has_not_passed(any_specimen):
    specimen = any_specimen
    specimen.project.edit_lease(status="released")  # As LoopX would: the witness stays behind.
    specimen.project.goal.close()
    assert specimen.open().inspect("todo_work").status == "released"
    specimen.close()

    testing.roll_back(specimen.path, specimen.newest)

    assert specimen.open().inspect("todo_work").status == "active"
    assert audit(specimen.path) == []


def test_nothing_sees_data_and_proof_rewritten_together(specimen, tmp_path):
    entry, projection = specimen.page.transactions[32]
    forged = entry._replace(events=[{"forged": True}])
    with closing(testing.open_store(testing.copy(specimen.path, tmp_path / "forge"))) as forge:
        testing.roll_back(forge.path, 32)
        basis = specimen.requests[33].expected_revision
        digest = forge.commit(request_of(forged, projection, basis)).fingerprint

    testing.set_cell(specimen.path, "commits", "events", '[{"forged":true}]', 33)
    testing.set_cell(specimen.path, "commits", "commit_digest", digest, 33)

    assert specimen.open().authority.store().receipt(entry.operation_id) == forged
    assert audit(specimen.path) == []


def test_nothing_sees_a_change_to_unused_space(specimen):
    offset = Path(specimen.path).read_bytes().index(bytes(1000)) + 500

    testing.overwrite(specimen.path, offset, b"scribble")

    assert audit(specimen.path) == []
    assert_every_answer_is_true(specimen, 67)


def test_nothing_sees_an_equivalent_delta(specimen):
    damage_named(specimen.path, "commits.delta@70:respaced").apply(specimen.path)

    assert audit(specimen.path) == []
    assert_every_answer_is_true(specimen, 70)


@pytest.mark.parametrize(
    "name",
    [
        "commits.receipts@33:altered",  # Outside the windows read.
        "commits.delta@65:altered",  # A checkpoint commit's own delta,
        "commits.parent_state_digest@65:altered",  # and its own link.
        "checkpoints@2:stray",
    ],
)
def test_only_the_audit_sees_what_no_answer_depends_on(specimen, name):
    damage = damage_named(specimen.path, name)
    damage.apply(specimen.path)

    assert_every_answer_is_true(specimen, 67)
    assert damage.cursor in [fault.cursor for fault in audit(specimen.path)]


def test_only_the_audit_sees_an_old_receipt_that_a_search_no_longer_matches(specimen):
    mention = specimen.requests[33].operation_id
    store = specimen.open().authority.store()
    assert [entry.cursor for entry in store.log(mentions=mention)] == [33]

    testing.set_cell(specimen.path, "commits", "receipts", "[]", 33)

    assert store.log(mentions=mention) == []
    assert audit(specimen.path)[0].cursor == 33


def test_only_the_audit_sees_an_old_id_changed_in_both_the_table_and_the_index(specimen):
    damage_named(specimen.path, "commits.operation_id@33:altered").apply(specimen.path)
    goal, (entry, projection) = specimen.open(), specimen.page.transactions[32]
    store = goal.authority.store()
    assert audit(specimen.path)[0].cursor == 33

    assert store.receipt(entry.operation_id) is None
    with pytest.raises(Refused, match="version_mismatch"):  # So a renewal still cannot act twice.
        specimen.renew(goal, specimen.renewals[33]["version"] - 1)
    with pytest.raises(StoreDamaged, match="operation_hidden at cursor 33"):
        store.commit(specimen.requests[33])
    again = store.commit(request_of(entry, projection, specimen.head.revision))
    assert isinstance(again, Applied)
    assert again.cursor == specimen.newest + 1
