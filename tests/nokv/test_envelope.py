"""The envelope's bytes: their format, their proof and their limit."""

import json

import pytest

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.errors import InvalidInput, StoreDamaged, StoreUnsupported
from loopx_sqlite.nokv.envelope import MAX_ENVELOPE_BYTES
from tests.nokv.stand_in import nokv as stand_in
from tests.support.stores import append, everything, grow, on_nokv, request


def test_the_path_and_revisions_are_those_that_loopx_computed(faulty):
    with faulty.server.state() as state:
        state.workbenches["wb"].incarnation = "0123456789abcdef" * 2
    store = faulty.open()

    for n, name in enumerate(["op-a", "op-b"], 1):
        append(store, n, operation_id=name, projection={"count": n}, events=[], receipts=[{"n": n}])

    assert store.path == "metadata/loopx-authority/f2cc6d7148826b63fa2f838abcdd2169.json"
    assert [entry.revision for entry in store.log()] == [
        "nokv:2:27d078f67656114799ec8fad",
        "nokv:1:72baec9587d8054ec166f717",
    ]
    body, generation = faulty.durable()
    assert (len(body), generation) == (578, 2)
    assert body == canonical.encode(json.loads(body))


def test_tenants_do_not_see_each_other(faulty):
    append(faulty.open(), 1)

    assert faulty.open(tenant_id="other").head() is None


def test_no_changed_byte_gets_past_a_new_store_or_one_that_proved_the_earlier_commits(faulty):
    warm = grow(faulty.open(), 1)
    append(faulty.open(), 2)
    body, generation = faulty.durable()

    for at in range(len(body)):
        damaged = body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :]
        faulty.server.overwrite(warm.path, damaged, generation)
        for store in warm, faulty.open():
            with pytest.raises((StoreDamaged, StoreUnsupported), match="protocol_violation"):
                store.receipt("op-1")


def edited(change):
    def damage(body):
        document = json.loads(body)
        change(document)
        return canonical.encode(document)

    return damage


@pytest.mark.parametrize(
    ("damage", "generation", "fault"),
    [
        (lambda body: body, 3, "generation_mismatch"),
        (lambda body: body.replace(b"unchanging", b"\xff"), 2, "json_malformed"),
        (lambda body: b"", 2, "json_malformed"),
        (edited(lambda d: d.update(storage_generation="2")), 2, "head_mismatch"),
        (edited(lambda d: d.update(head={})), 2, "head_mismatch"),
        (edited(lambda d: d.update(more=1)), 2, "fields_malformed"),
        (edited(lambda d: d["committed"].clear()), 2, "commit_missing"),
        (edited(lambda d: d["committed"].pop(0)), 2, "commit_missing"),
        (edited(lambda d: d["committed"].pop()), 2, "head_mismatch"),
        (edited(lambda d: d["committed"][0].update(projection=[])), 2, "fields_malformed"),
        (edited(lambda d: d["committed"][0].update(projection={})), 2, "digest_mismatch"),
        (
            edited(lambda d: d["committed"][1].update(operation_id="op-1")),
            2,
            "operation_id_repeated",
        ),
    ],
)
def test_damage_is_named_and_refuses_a_commit(faulty, damage, generation, fault):
    store = grow(faulty.open(), 2)
    basis = store.head().revision
    faulty.server.overwrite(store.path, damage(faulty.durable()[0]), generation)
    before = faulty.durable()

    with pytest.raises(StoreDamaged, match=fault) as raised:
        store.commit(request(3, basis))

    assert "db verify" not in raised.value.message  # It cannot open this store.
    assert [found.name for found in store.audit()] == [fault]
    assert faulty.durable() == before


def test_an_envelope_copied_into_a_new_incarnation_is_refused(faulty):
    store = grow(faulty.open(), 1)
    copy = faulty.durable()
    with faulty.server.state() as state:
        stand_in.new_incarnation(state, "wb")
    faulty.server.overwrite(store.path, *copy)

    with pytest.raises(StoreUnsupported, match="has the store_identity"):
        store.head()


def test_an_envelope_with_other_spacing_is_read_and_continued_canonically(faulty):
    store = grow(faulty.open(), 2)
    before = everything(store)
    spaced = json.dumps(json.loads(faulty.durable()[0]), indent=1).encode()
    faulty.server.overwrite(store.path, spaced, 2)

    assert everything(store) == before
    append(store, 3)
    assert faulty.durable()[0] == canonical.encode(json.loads(faulty.durable()[0]))


@pytest.mark.system
@on_nokv
def test_an_envelope_may_fill_its_limit_exactly_and_then_can_only_be_read(site):
    # Its name is as long as the Goal's, so the envelopes differ in length by the padding alone.
    trial = site.open("example-goa1")
    append(trial, 1, events=[{"pad": ""}])
    room = MAX_ENVELOPE_BYTES - len(site.server.stored(trial.path)[0])
    store = site.open()

    with pytest.raises(InvalidInput, match="authority_envelope_too_large"):
        append(store, 1, events=[{"pad": "x" * (room + 1)}])
    append(store, 1, events=[{"pad": "x" * room}])
    with pytest.raises(InvalidInput, match="authority_envelope_too_large"):
        append(store, 2, projection={})

    assert len(site.durable()[0]) == MAX_ENVELOPE_BYTES
    assert site.open().head().cursor == 1


def test_a_history_cannot_be_filled_in_at_once(faulty):
    with pytest.raises(StoreUnsupported, match="fill_unsupported"):
        faulty.open().fill([request(1), request(2)])

    assert faulty.durable() is None
