"""The commit and recovery table, on every provider."""

import errno
import os
from functools import partial

import pytest

from loopx_sqlite.contract.errors import InvalidInput, OutcomeUnknown
from loopx_sqlite.contract.store import Commit, Conflict
from tests.support.stores import append, everything, except_on_nokv, grow, only, request

STALE, EXISTS = "provider_revision_mismatch", "operation_id_exists"


def unchanged_by(site, store, sent):
    before = site.durable(), everything(store)
    result = store.commit(sent)
    assert (site.durable(), everything(store)) == before
    assert everything(site.open()) == before[1]
    return result


def test_a_new_operation_on_the_current_basis_commits_its_whole_body(site):
    store = site.open()
    append(store, 1)
    sent, applied = append(store, 2)

    head, history, receipts = everything(site.open())

    assert head == (*applied, sent.projection)
    assert [entry for entry, _ in history] == receipts
    assert receipts[1] == (2, applied.revision, "op-2", [{"event": 2}], [{"receipt": "r-2-"}])
    assert [projection for _, projection in history] == [request(1).projection, sent.projection]


@pytest.mark.parametrize("basis", ["none", "older", "foreign"])
def test_a_new_operation_on_a_stale_basis_conflicts(site, basis):
    store, other = site.open(), site.open("other-goal")
    _, first = append(store, 1)
    _, second = append(store, 2)
    foreign = grow(other, 2).head().revision
    revision = {"none": None, "older": first.revision, "foreign": foreign}[basis]

    assert unchanged_by(site, store, request(3, revision)) == Conflict(STALE, 2, second.revision)


def test_a_basis_on_an_empty_store_conflicts(site):
    revision = grow(site.open("other-goal"), 1).head().revision
    store = site.open()

    assert store.commit(request(1, revision)) == Conflict(STALE, None, None)
    assert store.head() is None


@pytest.mark.parametrize("basis", ["original", "current"])
def test_a_then_b_then_a_again_leaves_b_the_head(site, basis):
    store = site.open()
    _, a = append(store, 1)
    _, b = append(store, 2)

    result = unchanged_by(site, store, request(1, b.revision if basis == "current" else None))

    conflict = Conflict(EXISTS if basis == "current" else STALE, 2, b.revision)
    assert result == (a if site.replays else conflict)
    assert store.receipt("op-1")[:2] == a[:2]


@except_on_nokv
@pytest.mark.parametrize("cursor", [1, 2, 64, 65, 66])
def test_an_operation_in_any_window_is_recovered_with_its_original_revision(site, cursor):
    store = grow(site.open(), 67)
    original = store.scan(cursor - 1, 1).transactions[0][0]
    head, before = store.head(), site.durable()

    result = site.open().commit(request(cursor, head.revision))

    if site.replays:
        assert result == (cursor, original.revision, store.fingerprint(cursor))
    else:
        assert result == Conflict(EXISTS, 67, head.revision)
    assert site.open().receipt(f"op-{cursor}") == original
    assert site.durable() == before


@pytest.mark.parametrize(
    "drift",
    [
        {"projection": {"n": 2}},
        {"projection": {"n": True}},
        {"events": [{"n": True}, {"m": 1}]},
        {"events": [{"m": 1}, {"n": 1}]},
        {"receipts": []},
        {"receipts": [{"n": "1"}]},
    ],
    ids=str,
)
def test_a_known_operation_with_another_body_is_never_acknowledged(site, drift):
    store = site.open()
    body = {"projection": {"n": 1}, "events": [{"n": 1}, {"m": 1}], "receipts": [{"n": 1}]}
    append(store, 1, **body)
    _, head = append(store, 2)

    stale = unchanged_by(site, store, request(1, None, **body | drift))
    current = unchanged_by(site, store, request(1, head.revision, **body | drift))

    assert stale == Conflict(EXISTS if site.replays else STALE, 2, head.revision)
    assert current == Conflict(EXISTS, 2, head.revision)


def test_key_order_and_number_spelling_are_not_intent(site):
    store = site.open()
    one, two = {"a": 1, "b": {"c": 0, "d": 2}}, {"b": {"d": 2.0, "c": -0.0}, "a": 1.0}
    _, applied = append(store, 1, projection=one, events=[one], receipts=[one])

    result = unchanged_by(site, store, request(1, projection=two, events=[two], receipts=[two]))

    assert result == (applied if site.replays else Conflict(STALE, 1, applied.revision))


@pytest.mark.parametrize(
    "invalid",
    [
        {"expected_revision": ""},
        {"expected_revision": 1},
        {"operation_id": " op-1"},
        {"projection": []},
        {"projection": {"a\0": 1}},
        {"events": [1]},
        {"receipts": [{"n": float("nan")}]},
    ],
    ids=ascii,
)
def test_an_invalid_request_cannot_be_made_so_it_never_reaches_a_replay(invalid):
    valid = {"expected_revision": None, "operation_id": "op-1", "projection": {}}

    with pytest.raises(InvalidInput, match="invalid_commit_request"):
        Commit(**valid | invalid)


@only("sqlite", "file")
@pytest.mark.parametrize("call", ["commit", "receipt"])
def test_another_writers_commit_is_vouched_for_only_once_it_is_synced(site, monkeypatch, call):
    first = request(1)
    applied = site.open().commit(first)
    store = site.open()
    ask = partial(store.commit, first) if call == "commit" else partial(store.receipt, "op-1")

    def failing_sync(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing_sync)
        with pytest.raises(OutcomeUnknown):
            ask()
    assert ask().revision == applied.revision
