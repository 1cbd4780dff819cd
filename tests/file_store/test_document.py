"""The File document: its format, and what damage to it does."""

import json
import random
import shutil
from pathlib import Path

import pytest

from file_provider.store import FileStore
from loopx_sqlite.contract import canonical, chain
from loopx_sqlite.contract.errors import Error, StoreDamaged, StoreUnavailable, StoreUnsupported
from tests.support.stores import GOAL, append, everything, grow, only, request

pytestmark = only("file")

CALLS = [
    lambda store: store.identity(),
    lambda store: store.head(),
    lambda store: store.receipt("op-1"),
    lambda store: store.scan(0, 1),
    lambda store: store.log(),
    lambda store: store.commit(request(1)),
    lambda store: store.commit(request(99)),
]


def edit(store, path, value):
    """Set one place of the document, or with `...` delete it."""
    parent = document = json.loads(Path(store.path).read_bytes())
    for key in path[:-1]:
        parent = parent[key]
    if value is ...:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    Path(store.path).write_bytes(canonical.encode(document))


def test_the_document_is_canonical_and_its_revisions_follow_the_format(site):
    store = site.open()
    first, _ = append(store, 1)
    second, _ = append(store, 2, projection={"10": 1e21, "9": 0})
    text = Path(store.path).read_bytes()
    document = json.loads(text)

    previous = None
    for record, sent in zip(document["committed"], (first, second), strict=True):
        body = {key: record[key] for key in ("cursor", "operation_id", "events", "receipts")}
        sealed = {
            "goal_id": GOAL,
            "store_identity": (site.directory / "store-identity").read_text(),
            "previous_provider_revision": previous,
            "transaction": body | {"projection": sent.projection.value()},
        }
        previous = f"file:{record['cursor']}:{canonical.digest(sealed)[:24]}"
        assert record["provider_revision"] == previous
    assert text == canonical.encode(document)
    assert Path(store.path).stat().st_mode & 0o777 == 0o600


OPERATION = ("committed", 9, "state", "delta", "operations", 0)
DAMAGES = [
    (("committed", 9, "events"), [], 10, "digest_mismatch"),
    (("committed", 9, "receipts", 0, "receipt"), "x", 10, "digest_mismatch"),
    (("committed", 9, "receipts"), None, 10, "fields_malformed"),
    (("committed", 9, "extra"), 1, 10, "fields_malformed"),
    (("committed", 9, "operation_id"), "hidden", 10, "digest_mismatch"),
    (("committed", 9, "operation_id"), "op-2", 10, "operation_id_repeated"),
    (("committed", 9, "provider_revision"), "file:10:" + "0" * 24, 10, "digest_mismatch"),
    (("committed", 65, "provider_revision"), "file:66:", 66, "digest_mismatch"),
    (("committed", 9, "cursor"), 10, 10, "commit_missing"),
    (("committed", 9), ..., 10, "commit_missing"),
    (("committed", 65), ..., 65, "head_mismatch"),
    (("committed",), [], 1, "commit_missing"),
    (("committed", 9, "state", "kind"), "checkpoint", 10, "delta_malformed"),
    ((*OPERATION, "value"), 0, 10, "digest_mismatch"),
    ((*OPERATION, "op"), "add", 10, "delta_malformed"),
    ((*OPERATION, "path"), ["no", "parent"], 10, "delta_does_not_apply"),
    (("committed", 0, "state", "projection", "count"), True, 1, "digest_mismatch"),
    (("committed", 64, "state", "projection"), [], 65, "checkpoint_malformed"),
    (("head", "count"), 65, 66, "head_mismatch"),
    (("cursor",), "65", 66, "head_mismatch"),
    (("provider_revision",), "file:66:0", 66, "head_mismatch"),
    (("goal_id",), "example-goat", 66, "head_mismatch"),
    (("store_identity",), "file:" + "0" * 32, 1, "digest_mismatch"),
    (("head",), ..., None, "fields_malformed"),
]


@pytest.mark.parametrize(("path", "value", "cursor", "fault"), DAMAGES, ids=str)
def test_any_damage_refuses_every_call_and_names_the_cursor(site, path, value, cursor, fault):
    warm = grow(site.open(), 66)
    edit(warm, path, value)
    before = site.durable()

    for store in warm, site.open():
        for call in CALLS:
            with pytest.raises(StoreDamaged) as refusal:
                call(store)
            assert refusal.value.faults[0][:2] == (cursor, fault)
        assert list(store.audit()) == refusal.value.faults
    assert site.durable() == before


def test_a_truncated_document_names_the_commit_in_which_it_ends(site):
    store = grow(site.open(), 5)
    text = Path(store.path).read_bytes()
    Path(store.path).write_bytes(text[: text.index(b"op-4")])

    assert [fault[:2] for fault in store.audit()] == [(4, "json_malformed")]


@pytest.mark.parametrize("flips", [600, pytest.param(10_000, marks=pytest.mark.soak)])
def test_no_flipped_bit_gives_a_wrong_answer(site, flips):
    behind = grow(site.open(), 3)
    earlier = Path(behind.path).read_bytes()
    writer = site.open()
    append(writer, 4)
    append(writer, 5, events=[{"é": [0.5, None, 2**53]}])
    path, truth = Path(writer.path), everything(writer)
    sound = path.read_bytes()
    seeded, refusals = random.Random(1), 0

    for _ in range(flips):
        path.write_bytes(earlier)
        behind.head()
        flipped = bytearray(sound)
        flipped[seeded.randrange(len(sound))] ^= 1 << seeded.randrange(8)
        path.write_bytes(flipped)
        for store in behind, FileStore(path, GOAL):
            try:
                assert everything(store) == truth
            except Error:
                refusals += 1
    assert refusals > 2 * flips * 0.99


def test_damage_among_large_projections_is_found_by_either_thread(site):
    store = site.open()
    large = {"large": "x" * (1 << 20)}
    store.fill(request(n, projection=large | {"n": n}) for n in range(1, 21))
    for index in 2, 3, 19:
        edit(store, ("committed", index, "events"), [])

    assert [fault.cursor for fault in store.audit()] == [3, 4, 20]


def test_only_commits_that_are_new_to_an_open_store_are_proved(site, monkeypatch):
    reader, writer = grow(site.open(), 70), site.open()
    append(writer, 71)
    hashed, real = [], chain._hash
    monkeypatch.setattr(chain, "_hash", lambda parts: hashed.append(parts) or real(parts))

    assert reader.head().cursor == reader.head().cursor == 71
    assert len(hashed) == 1


def test_a_document_saved_with_other_spacing_is_read_and_appended_to(site):
    store = grow(site.open(), 3)
    path, before = Path(store.path), everything(store)
    path.write_text(json.dumps(json.loads(path.read_bytes()), indent=2), newline="\r\n")

    assert everything(store) == before
    append(store, 4)
    assert everything(site.open())[1][:3] == before[1]
    assert path.read_bytes() == canonical.encode(json.loads(path.read_bytes()))


@pytest.mark.parametrize(("version", "advice"), [("v0", "upgrade"), ("v2", "newer release")])
def test_another_version_of_the_format_is_left_alone(site, version, advice):
    store = grow(site.open(), 1)
    edit(store, ("schema_version",), f"loopx_file_authority_store_{version}")
    before = site.durable()

    with pytest.raises(StoreUnsupported, match=advice):
        store.commit(request(1))
    assert site.durable() == before


def test_another_goals_document_is_never_adopted(site):
    ours, theirs = site.open(), grow(site.open("other-goal"), 1)
    shutil.copy(theirs.path, ours.path)

    with pytest.raises(StoreUnsupported, match="other-goal"):
        ours.head()


def test_a_lost_identity_is_never_replaced_and_the_refusal_says_what_it_was(site):
    store = grow(site.open(), 1)
    identity = store.identity()
    (site.directory / "store-identity").unlink()
    before = site.durable()

    for call in [*CALLS, FileStore.create]:
        with pytest.raises(StoreUnsupported, match=identity):
            call(store)
    with pytest.raises(StoreUnsupported, match="lock out"):
        site.open("other-goal").create()
    assert site.durable() == before


def test_an_existing_only_store_whose_document_is_lost_does_not_start_again(site):
    Path(grow(site.open(), 1).path).unlink()

    with pytest.raises(StoreUnavailable, match="existing_authority_missing"):
        site.open(existing_only=True).commit(request(1))
    assert list(site.durable()) == ["store-identity"]


def test_a_bare_copy_is_read_without_a_goal_and_never_written(site, tmp_path):
    store = grow(site.open(), 3)
    copy = FileStore(shutil.copy(store.path, tmp_path / "backup.json"), None)

    assert (copy.goal_id, copy.identity()) == (GOAL, store.identity())
    assert everything(copy) == everything(store)
    with pytest.raises(StoreUnsupported, match="reading only"):
        copy.commit(request(4, store.head().revision))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["backup.json", "stores"]
