"""Settling a command from its receipt, over a real store whose answers are tampered with."""

import pytest

from loopx_sqlite import Busy, OutcomeUnknown, StoreUnavailable
from loopx_sqlite.contract.store import Applied, Conflict
from loopx_sqlite.promoted import backend
from tests.support.goals import refusal

LOST = OutcomeUnknown("commit_outcome_unknown", "the connection dropped")


@pytest.fixture
def project(any_project):
    any_project.acquire()
    return any_project


@pytest.fixture
def next_commit(project, monkeypatch):
    """`next_commit(instead)` has `instead(commit, request)` stand in for one commit."""
    store = project.goal.authority.raw_store()

    def arrange(instead):
        def once(request):
            monkeypatch.undo()
            return instead(store.commit, request)

        monkeypatch.setattr(store, "commit", once)

    return arrange


def version(project):
    return project.goal.inspect("todo_work").lease.version


def fail(error):
    raise error


def test_a_commit_that_landed_unheard_is_recovered_and_a_resend_replays(project, next_commit):
    next_commit(lambda commit, request: (commit(request), fail(LOST)))
    first, again = project.renew(1), project.renew(1)
    assert (first.status, again.status) == ("recovered", "replayed")
    assert (first.lease, first.cursor) == (again.lease, again.cursor)
    assert project.goal.inspect("todo_work").active
    assert version(project) == 2


@pytest.mark.parametrize("error", [LOST, OSError(5, "Input/output error")])
def test_an_unknown_outcome_without_a_receipt_is_ambiguous_not_failed(project, next_commit, error):
    next_commit(lambda commit, request: fail(error))
    with project.refuses("coordination_receipt_recovery_required") as raised:
        project.renew(1)
    assert raised.value.status == "ambiguous"
    assert raised.value.facts["recovery"]["retry_with_same_operation_id"]
    assert project.renew(1).status == "applied"


def test_an_applied_commit_that_cannot_be_read_back_is_ambiguous(project, next_commit, monkeypatch):
    down = StoreUnavailable("provider_read_unavailable", "down. Nothing was written.")

    def then_go_down(commit, request):
        outcome = commit(request)
        monkeypatch.setattr(project.goal.authority.raw_store(), "receipt", lambda _: fail(down))
        return outcome

    next_commit(then_go_down)
    with pytest.raises(OutcomeUnknown) as raised:
        project.renew(1)
    assert "Nothing was written" not in raised.value.message
    monkeypatch.undo()
    assert (project.renew(1).status, version(project)) == ("replayed", 2)


def test_applied_is_not_believed_without_a_receipt(project, next_commit):
    next_commit(lambda commit, request: Applied(1, "revision", "fingerprint"))
    with project.refuses("coordination_commit_readback_mismatch"):
        project.renew(1)


@pytest.mark.parametrize("kind", ["provider_revision_mismatch", "operation_id_exists"])
def test_a_duplicate_that_the_store_calls_a_conflict_is_recovered(project, next_commit, kind):
    next_commit(lambda commit, request: Conflict(kind, *commit(request)[:2]))
    assert (project.renew(1).status, version(project)) == ("recovered", 2)


# On SQLite nobody can commit between our read and our commit: they are one write transaction.
can_lose_the_cas = pytest.mark.parametrize("any_project", ["file"], indirect=True)


@can_lose_the_cas
def test_a_cas_lost_to_an_unrelated_commit_is_retried_and_loses_nothing(project, next_commit):
    next_commit(lambda commit, request: project.edit_todo(note="theirs") or commit(request))
    assert (project.renew(1).status, version(project)) == ("applied", 2)
    assert project.goal.todos()[1]["note"] == "theirs"


@can_lose_the_cas
def test_a_retry_decides_again(project, next_commit):
    next_commit(lambda commit, request: project.edit_lease(status="released") or commit(request))
    with refusal("lease_not_active"):
        project.renew(1)
    assert version(project) == 1


def test_endless_contention_ends_as_busy_and_never_as_a_lost_lease(project, monkeypatch):
    monkeypatch.setattr(backend, "RETRY_SECONDS", 0.02)
    stale = Conflict("provider_revision_mismatch", None, None)
    monkeypatch.setattr(project.goal.authority.raw_store(), "commit", lambda request: stale)

    with pytest.raises(Busy, match="provider_revision_mismatch"):
        project.renew(1)
    assert project.goal.inspect("todo_work").active


def test_a_busy_store_is_reported_as_busy(project, next_commit):
    next_commit(lambda commit, request: fail(Busy("provider_transaction_failed", "busy")))
    with project.refuses("provider_transaction_failed") as raised:
        project.renew(1)
    assert isinstance(raised.value, Busy)


def test_a_receipt_that_does_not_answer_the_request_is_refused(project, next_commit):
    def with_another_version(commit, request):
        request.receipts = request.receipts.replace(b'"version":2', b'"version":7')
        return commit(request)

    next_commit(with_another_version)
    for status in ("ambiguous", "failed"):  # Only the first of these wrote anything.
        with refusal("invalid_coordination_command_receipt") as raised:
            project.renew(1)
        assert raised.value.status == status
