"""One flipped bit in the index of operation ids never lets an operation commit twice."""

from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest

from loopx_sqlite import Error, StoreDamaged, testing
from loopx_sqlite.contract.store import Applied, Commit
from loopx_sqlite.sqlite.store import SqliteStore
from tests.damage.specimen import attempt

PAGE_BYTES = 4096
INTERIOR, LEAF = 2, 10  # The first byte of an index's page.
COMMITS = 260


def request(cursor, basis=None):
    operation_id = f"lease-acquire:{sha256(b'%d' % cursor).hexdigest()[:12]}"
    return Commit(expected_revision=basis, operation_id=operation_id, projection={})


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("index") / "sound.sqlite"
    with SqliteStore(path, testing.stores.GOAL_ID) as store:
        store.fill(map(request, range(1, COMMITS + 1)))
        revision = store.head().revision
    return path.read_bytes(), revision


def entries(data, kind):
    """For each entry on such pages: its commit, and the offsets of its bytes and of its pointer."""
    for page in range(PAGE_BYTES, len(data), PAGE_BYTES):
        if data[page] != kind:
            continue
        pointers, child_bytes = (page + 12, 4) if kind == INTERIOR else (page + 8, 0)
        for number in range(int.from_bytes(data[page + 3 : page + 5])):
            pointer = pointers + 2 * number
            start = page + int.from_bytes(data[pointer : pointer + 2])
            end = start + child_bytes + 1 + data[start + child_bytes]
            cell = data[start:end]
            cursor = next(
                n for n in range(1, COMMITS + 1) if request(n).operation_id.encode() in cell
            )
            yield cursor, [*range(start, end), pointer, pointer + 1]


def resend_after_each_flip(sound, path, offsets, cursors):
    """Resent on the current basis, as a lease command does, so that only the index can tell."""
    data, revision = sound
    refused = 0
    for offset in offsets:
        for bit in range(8):
            path.write_bytes(data[:offset] + bytes([data[offset] ^ 1 << bit]) + data[offset + 1 :])
            with closing(testing.open_store(path)) as store:
                for cursor in cursors:
                    answer = attempt(store.commit, request(cursor, revision))
                    refused += isinstance(answer, StoreDamaged)
                    if not isinstance(answer, StoreDamaged):
                        assert isinstance(answer, Applied), (offset, bit, answer)
                        assert answer.cursor == cursor, (offset, bit)
    return refused


@pytest.mark.parametrize("kind", [LEAF, INTERIOR], ids=["leaf", "interior"])
def test_no_bit_of_an_old_entry_lets_its_operation_commit_again(sound, tmp_path, kind):
    cursor, offsets = min(entries(sound[0], kind))

    refused = resend_after_each_flip(sound, tmp_path / "store.sqlite", offsets, [cursor])

    assert refused > 8 * len(request(cursor).operation_id)


@pytest.mark.soak
def test_nor_any_other_operation_whose_search_passes_the_entry(sound, tmp_path):
    leaves = list(entries(sound[0], LEAF))
    for _, offsets in [*entries(sound[0], INTERIOR), *leaves[::100]]:
        assert resend_after_each_flip(sound, tmp_path / "s.sqlite", offsets, range(1, COMMITS, 13))


@pytest.mark.soak
def test_nor_any_bit_of_entries_all_over_the_index(sound, tmp_path):
    for cursor, offsets in [*entries(sound[0], INTERIOR), *list(entries(sound[0], LEAF))[::5]]:
        assert resend_after_each_flip(sound, tmp_path / "store.sqlite", offsets, [cursor])


def test_an_old_acquire_is_refused_as_damage_and_not_applied_again(specimen):
    with specimen.open() as goal:
        holder = {"owner": "agent-a", "idempotency_key": "execution-a"}
        goal.release("todo_work", expected_version=specimen.version, **holder)
    cursor, acquire = next(
        item for item in specimen.requests.items() if "lease-acquire" in item[1].operation_id
    )
    data, wanted = Path(specimen.path).read_bytes(), acquire.operation_id.encode()
    # A page that was split may keep an unused copy of the entry.
    for page in range(0, len(data), PAGE_BYTES):
        offset = data.find(wanted, page, page + PAGE_BYTES)
        if data[page] in (INTERIOR, LEAF) and offset >= 0:
            testing.flip_byte(specimen.path, offset + 30, 1)
    before = testing.snapshot(specimen.path)

    with pytest.raises(Error, match=f"operation_hidden at cursor {cursor}"):
        specimen.open().acquire("todo_work", ttl_seconds=600, **holder)

    assert testing.snapshot(specimen.path) == before
