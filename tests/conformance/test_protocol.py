"""The rest of the `Store` protocol, on every provider."""

import re

import pytest

from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.errors import Error, InvalidInput, StoreUnsupported
from loopx_sqlite.contract.projection import Projection
from tests.support.stores import append, everything, except_on_nokv, grow, request
from tests.support.strategies import AWKWARD_KEYS, AWKWARD_NUMBERS, AWKWARD_TEXTS

READS = [
    lambda store: store.identity(),
    lambda store: store.head(),
    lambda store: store.receipt("op-1"),
    lambda store: store.scan(),
    lambda store: store.log(),
    lambda store: store.fingerprint(1),
    lambda store: list(store.audit()),
]


def writes(site):
    yield lambda store: store.create()
    yield lambda store: store.commit(request(1))
    if site.provider != "nokv":
        yield lambda store: store.fill([request(1)])


def test_reading_a_missing_store_finds_nothing_and_creates_nothing(site):
    store = site.open()
    # A NoKV store has its workbench's identity from the start.
    identity = site.server.identity if site.provider == "nokv" else None

    assert [read(store) for read in READS] == [identity, None, None, ([], False), [], None, []]
    assert site.durable() is None


def test_an_existing_only_store_is_never_created(site):
    store = site.open(existing_only=True)
    code = "provider_protocol_violation" if site.provider == "sqlite" else "existing_authority"

    for call in *READS, *writes(site):
        with pytest.raises(Error, match=code):
            call(store)
    assert site.durable() is None


@except_on_nokv
def test_create_makes_one_empty_store_with_a_lasting_identity(site):
    store = site.open()
    identity = store.create()

    assert re.fullmatch(f"{store.provider}:[0-9a-f]{{32}}", identity)
    assert site.open().create() == identity
    assert everything(site.open(identity=identity, existing_only=True)) == (None, [], [])
    append(store, 1)
    append(site.open(identity=identity, existing_only=True), 2)
    assert site.open().identity() == identity


@except_on_nokv
def test_a_store_can_be_created_with_a_given_identity(site):
    identity = f"{site.provider}:{'ab' * 16}"

    assert site.open(identity=identity).create() == identity == site.open().identity()


def test_a_store_with_another_identity_refuses_every_call(site):
    grow(site.open(), 1)
    before = site.durable()
    store = site.open(identity=f"{site.provider}:{'0' * 32}")

    for call in *READS, *writes(site):
        with pytest.raises(StoreUnsupported, match="local_authority_provider_identity_mismatch"):
            call(store)
    assert site.durable() == before


def test_goals_in_one_place_do_not_see_each_other(site):
    ours, theirs = site.open(), site.open("other'; -- %s/goal")
    append(ours, 1)

    assert theirs.receipt("op-1") is None
    append(theirs, 1, projection={"theirs": True})
    assert ours.head().projection == request(1).projection


def test_an_open_store_follows_other_writers_across_a_checkpoint(site):
    reader, writer = site.open(), grow(site.open(), 62)
    for number in range(63, 68):
        assert reader.head().projection is reader.head().projection
        sent, applied = append(writer, number)
        assert reader.head() == (*applied, sent.projection)


def test_a_closed_store_can_be_used_again(site):
    store = grow(site.open(), 1)
    store.close()

    assert append(store, 2)[1].cursor == 2


def test_changing_what_a_call_returned_does_not_change_the_store(site):
    store = grow(site.open(), 2)
    store.receipt("op-2").receipts[0].clear()
    store.head().projection.value()["items"].clear()
    store.scan().transactions[1][0].events.clear()

    assert everything(store) == everything(site.open())


def test_pages_of_any_size_give_the_whole_history(site):
    store = grow(site.open(), 130)
    expected = [(n, request(n).projection) for n in range(1, 131)]

    for limit in (7, 64, 65, 130, 10**30):
        seen, more = [], True
        while more:
            page, more = store.scan(len(seen), limit)
            seen += [(entry.cursor, projection) for entry, projection in page]
            assert more == (len(seen) < 130)
        assert seen == expected
    assert store.scan(130) == ([], False)


def test_a_scan_out_of_bounds_is_refused(site):
    store = site.open()
    with pytest.raises(InvalidInput, match="scan_cursor_out_of_range"):
        store.scan(1)
    grow(store, 2)
    for after in (3, 10**30):
        with pytest.raises(InvalidInput, match="scan_cursor_out_of_range"):
            store.scan(after)
    for after, limit in (-1, 1), (0, 0), ("1", 1):
        with pytest.raises(InvalidInput, match="invalid_scan_request"):
            store.scan(after, limit)


def test_log_lists_matching_commits_newest_first(site):
    store = grow(site.open(), 70)

    def cursors(*arguments, **options):
        return [entry.cursor for entry in store.log(*arguments, **options)]

    assert cursors() == cursors(10**30, 10**30) == list(range(70, 0, -1))
    assert cursors(67, 4) == [66, 65, 64, 63]
    assert cursors(mentions="0-", limit=3) == [70, 60, 50]
    assert cursors(1) == cursors(mentions="event") == cursors(mentions="%") == []
    assert cursors(mentions="\0") == cursors(mentions="\ud800") == []
    assert store.log(mentions="r-7-") == [store.receipt("op-7")]


def test_a_fingerprint_tells_commits_at_one_cursor_apart(site):
    store = site.open()
    _, applied = append(store, 1)
    _, other = append(site.open("other-goal"), 1, events=[])

    assert store.fingerprint(1) == applied.fingerprint == store.head().fingerprint
    assert applied.fingerprint != other.fingerprint
    assert store.fingerprint(0) is store.fingerprint(2) is None


def test_a_filled_store_passes_its_audit_and_takes_more_commits(site):
    store = grow(site.open(), site.to_reach_a_checkpoint(129))
    commits = append(store, 130)[1].cursor
    reports = []

    assert list(store.audit(lambda done, total: reports.append((done, total)))) == []
    assert reports[-1] == (commits, commits)


@except_on_nokv
def test_fill_is_all_or_nothing(site):
    def interrupted():
        yield from map(request, range(1, 70))
        raise KeyError("the source failed")

    store = site.open()
    with pytest.raises(KeyError):
        store.fill(interrupted())
    with pytest.raises(InvalidInput, match="op-1 appears twice"):
        store.fill([request(1), request(2), request(1)])
    store.fill([])
    assert everything(site.open()) == (None, [], [])

    before = everything(grow(store, 2))
    with pytest.raises(InvalidInput, match="only an empty store"):
        store.fill([request(3)])
    assert everything(site.open()) == before


def test_awkward_keys_that_change_across_a_checkpoint_read_back_exactly(site):
    start = site.to_reach_a_checkpoint(61)
    store = grow(site.open(), start)
    scalars = AWKWARD_NUMBERS + AWKWARD_TEXTS
    sent = []
    for number in range(62, 68):
        level = {
            key: scalars[(number + index) % len(scalars)]
            for index, key in enumerate(AWKWARD_KEYS)
            if (number + index) % 5
        }
        # Few changes at a time make deltas whose paths go through the awkward keys.
        nested = {key: {key: [number, 1e21]} for key in ("", "__proto__", "10", "9", "a.b", '"')}
        body = {"projection": level | nested, "events": [level], "receipts": [nested, level]}
        sent.append(append(store, number, **body)[0])

    reopened = site.open()
    for original, (entry, projection) in zip(sent, reopened.scan(start).transactions, strict=True):
        assert projection.text == original.projection.text
        assert canonical.encode(entry.events) == original.events
        assert canonical.encode(entry.receipts) == original.receipts
        if site.replays:
            assert reopened.commit(original).cursor == entry.cursor
    assert list(reopened.audit()) == []


def test_awkward_and_long_operation_ids_are_told_apart(site):
    store = site.open()
    long = "".join(f"{n * 7919 % 10007:x}" for n in range(2000))
    names = ["a", "A", "é", "e\u0301", "a\\", "a\\\\", "\\141", "a\nb", "'%s", long, long + "x"]
    for number, name in enumerate(names, 1):
        append(store, number, operation_id=name)

    assert [store.receipt(name).cursor for name in names] == list(range(1, len(names) + 1))
    assert store.receipt("a\0") is store.receipt("\ud800") is store.receipt("") is None


def test_the_deepest_values_allowed_read_back(site):
    deep = 0
    for _ in range(canonical.MAX_DEPTH - 2):
        deep = [deep]
    store = site.open()
    append(store, 1, projection={"a": []})
    sent, _ = append(store, 2, projection={"a": [deep], "b": [deep]}, events=[{"a": deep}])

    assert site.open().head().projection == sent.projection
    assert canonical.encode(site.open().receipt("op-2").events) == sent.events


def test_large_edited_projections_read_back(site):
    projection = Projection.of({"large": ["x" * 1000] * 300, "small": [0]})
    store, sent = site.open(), []
    for number in range(1, 13):
        member = "small" if number % 4 else "large"
        projection = projection.edited([deltas.splice([member], 0, 1, [number])])
        sent.append(append(store, number, projection=projection)[0].projection)

    assert [projection for _, projection in site.open().scan().transactions] == sent
