"""What a call reads, and inside which transaction."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import apsw
import pytest

from loopx_sqlite import Refused, StoreDamaged, testing
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.sqlite import connection, hashing, proved
from loopx_sqlite.sqlite.connection import Transaction
from tests.damage.tracing import tracing


@contextmanager
def hooked(hook):
    """Run `hook(connection)` on each connection that opens."""
    apsw.connection_hooks.append(hook)
    try:
        yield
    finally:
        apsw.connection_hooks.remove(hook)


def statements_of(specimen, call):
    """Each statement of one call on a cold store, and whether a transaction was open."""
    seen = []

    def trace(cursor, sql, _):
        seen.append((sql.strip(), cursor.connection.in_transaction))
        return True

    with hooked(lambda opened: opened.set_exec_trace(trace)):
        store = testing.open_store(specimen.path)
        store.identity()
    del seen[:]
    with closing(store):
        call(store)
        return [(sql, inside) for sql, inside in seen if "journal_mode" not in sql]


def new_request(head):
    return Commit(expected_revision=head.revision, operation_id="new", projection=head.projection)


@pytest.mark.parametrize("name", ["commit", "replay", "load", "receipt", "scan", "log"])
def test_a_call_is_one_transaction_and_a_commit_or_replay_an_immediate_one(specimen, name):
    call = {
        "commit": lambda store: store.commit(new_request(specimen.head)),
        "replay": lambda store: store.commit(specimen.requests[33]),
        "load": lambda store: store.head(),
        "receipt": lambda store: store.receipt(specimen.requests[33].operation_id),
        "scan": lambda store: store.scan(),
        "log": lambda store: store.log(),
    }[name]

    (first, _), *middle, (last, _) = statements_of(specimen, call)

    assert ("BEGIN IMMEDIATE" in first) == (name in ("commit", "replay"))
    assert "BEGIN" in first
    assert len(middle) > 3
    assert all(inside for _, inside in middle)
    assert last == SQLITE[f"transaction/{'commit' if name == 'commit' else 'rollback'}"]


ADMISSION = """read_format check_identity check_gaps check_head read_head find_operation check_basis
check_hidden_operation read_window append_commit advance_head verify_window""".split()  # noqa: SIM905


def names_in(call):
    with tracing() as transactions:
        call()
    return [[step.name for step in transaction] for transaction in transactions]


@pytest.mark.parametrize("warm", [False, True], ids=["newly opened", "open"])
@pytest.mark.parametrize("change", ["renew", "add"])
def test_a_change_is_one_write_transaction_with_every_check_and_a_readback(specimen, change, warm):
    goal = specimen.open(warm)
    call = {"renew": lambda: specimen.renew(goal), "add": lambda: goal.add_todo("More")}[change]

    write, readback = names_in(call)

    assert (write[0], write[-1]) == ("transaction/begin_write", "transaction/commit")
    assert list(dict.fromkeys(name for name in write if name in ADMISSION)) == ADMISSION
    assert ("verify_head" in write) == (not warm)
    assert (readback[0], readback[-2]) == ("transaction/begin_read", "read_commits")


def test_a_resent_renewal_is_proved_in_its_one_write_transaction(specimen):
    goal = specimen.open(warm=True)

    (write,) = names_in(lambda: specimen.renew(goal, specimen.version - 1))

    assert (write[0], write[-1]) == ("transaction/begin_write", "transaction/rollback")
    assert {"verify_checkpoint", "verify_window", "read_commits"} <= set(write)


def is_locked(path):
    with closing(apsw.Connection(path)) as rival:
        try:
            rival.execute("BEGIN IMMEDIATE")
        except apsw.BusyError:
            return True
    return False


def test_the_write_lock_is_held_from_the_first_call_to_the_commit(specimen):
    with closing(testing.open_store(specimen.path)) as store, store.writing():
        head = store.head()
        assert is_locked(specimen.path)
        store.commit(new_request(head))
        assert store.head().cursor == head.cursor + 1
        assert not is_locked(specimen.path)


def test_a_refusal_gives_up_the_write_lock(specimen):
    with pytest.raises(Refused):
        specimen.renew(specimen.open(), 10_000)

    assert not is_locked(specimen.path)


def test_another_thread_neither_joins_nor_ends_the_write_transaction(specimen):
    with closing(testing.open_store(specimen.path)) as store, ThreadPoolExecutor(1) as pool:
        with store.writing():
            head = store.head()
            later = pool.submit(store.head)
            assert not wait([later], timeout=0.05).done
            applied = store.commit(new_request(head))
        assert later.result().revision == applied.revision


def test_a_wal_that_is_deleted_while_deciding_loses_no_commit(specimen):
    with closing(testing.open_store(specimen.path)) as store:
        store.identity()
        with store.writing():
            head = store.head()
            os.unlink(f"{specimen.path}-wal")
            applied = store.commit(new_request(head))
        copy = f"{specimen.path}.copy"
        for suffix in ("", "-wal"):
            subprocess.run(["cp", specimen.path + suffix, copy + suffix], check=True)
    with closing(testing.open_store(copy)) as found:
        assert found.head().revision == applied.revision


def test_a_readback_does_not_return_a_row_that_changed_after_its_commit(specimen):
    with closing(testing.open_store(specimen.path)) as store:
        applied = store.commit(new_request(specimen.head))
        testing.set_cell(specimen.path, "commits", "receipts", "[{}]", applied.cursor)

        with pytest.raises(StoreDamaged, match=f"cursor {applied.cursor}"):
            store.receipt("new")


def test_an_open_store_counts_a_long_history_for_gaps_once_a_second(tmp_path, monkeypatch):
    path, clock = testing.build(tmp_path / "long.sqlite", 1100), SimpleNamespace(now=5000)
    monkeypatch.setattr(proved, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with closing(testing.open_store(path)) as store:
        head = store.head()
        testing.delete_row(path, "commits", 33)
        assert store.head() == head

        clock.now += 1
        for _ in range(2):
            with pytest.raises(StoreDamaged, match="commit_missing at cursor 33"):
                store.head()


def test_another_writers_checkpoint_does_not_cost_a_new_connection(specimen):
    goal, other, opened = specimen.open(warm=True), specimen.open(), []
    specimen.renew(other)
    with closing(apsw.Connection(specimen.path)) as checkpointer:
        checkpointer.wal_checkpoint()

    with hooked(opened.append):
        specimen.renew(goal, specimen.version + 1)

    assert opened == []


@pytest.mark.parametrize("target", [b"CREATE TABLE head", b"SQLite format", "a live commit"])
def test_an_open_store_sees_bytes_change_under_its_cached_pages(specimen, target):
    wanted = target if isinstance(target, bytes) else specimen.applied[67].fingerprint.encode()
    offset = Path(specimen.path).read_bytes().rindex(wanted)
    goal = specimen.open(warm=True)

    testing.flip_byte(specimen.path, offset + 2, 1)

    with pytest.raises(StoreDamaged):
        specimen.renew(goal)


@pytest.mark.parametrize("name", ["head", "scan", "log"])
def test_a_read_keeps_its_snapshot_while_another_connection_commits(specimen, name, monkeypatch):
    writer = specimen.open(warm=True)
    truth = getattr(writer.authority.store(), name)()
    rows, written = Transaction.rows, []

    def commit_midway(tx, query, /, **parameters):
        if query == "check_head" and not written:
            written.append(query)
            written.append(specimen.renew(writer))
        return rows(tx, query, **parameters)

    monkeypatch.setattr(Transaction, "rows", commit_midway)
    with closing(testing.open_store(specimen.path)) as reader:
        assert getattr(reader, name)() == truth
    assert written[1].status == "applied"


def test_a_first_load_makes_no_file_and_starts_again_if_a_writer_comes(specimen, monkeypatch):
    rows, seen = Transaction.rows, []

    def commit_midway(tx, query, /, **parameters):
        if query == "check_head" and not seen:
            seen.append(os.path.exists(f"{specimen.path}-shm"))
            with specimen.open() as writer:
                specimen.renew(writer)
        return rows(tx, query, **parameters)

    monkeypatch.setattr(Transaction, "rows", commit_midway)
    with closing(testing.open_store(specimen.path)) as reader:
        assert reader.head().cursor == specimen.newest + 1
    assert seen == [False]


def test_a_replay_holds_the_write_lock_while_it_proves_its_window(specimen, monkeypatch):
    rows, rivals = Transaction.rows, []

    def try_to_write(tx, query, /, **parameters):
        if query == "verify_window":
            with closing(apsw.Connection(specimen.path)) as rival, pytest.raises(apsw.BusyError):
                rival.execute("BEGIN IMMEDIATE")
            rivals.append(query)
        return rows(tx, query, **parameters)

    monkeypatch.setattr(Transaction, "rows", try_to_write)
    with closing(testing.open_store(specimen.path)) as store:
        assert store.commit(specimen.requests[33]) == specimen.applied[33]
    assert rivals


def work_of(path, call, monkeypatch):
    """The digests computed and the virtual machine steps taken by one call on a cold store."""
    counts = {"digests": 0, "steps": 0}

    def digest(*parts):
        counts["digests"] += 1
        return hashing.sha256(*parts)

    def step():
        counts["steps"] += 1
        return False

    monkeypatch.setattr(connection, "sha256", digest)
    with (
        hooked(lambda opened: opened.set_progress_handler(step, 1)),
        closing(testing.open_store(path)) as store,
    ):
        call(store)
    return counts


def test_no_ordinary_call_does_more_work_on_a_longer_history(tmp_path, monkeypatch):
    short, long = (testing.build(tmp_path / f"{n}", n) for n in (134, 134 + 20 * 64))
    old = testing.history(33)[-1]
    calls = {
        "load": lambda store: store.head(),
        "replay": lambda store: store.commit(old),
        "receipt": lambda store: store.receipt("op-33"),
        "no receipt": lambda store: store.receipt("never-sent"),
        "scan": lambda store: store.scan(30, 50),
        "log": lambda store: store.log(limit=5),
        "commit": lambda store: store.commit(new_request(store.head())),
    }
    for name, call in calls.items():
        little, much = (work_of(path, call, monkeypatch) for path in (short, long))
        assert 0 < much["digests"] == little["digests"] < 200, name
        assert much["steps"] < little["steps"] * 1.1, name

    audited = work_of(long, lambda store: list(store.audit()), monkeypatch)
    assert audited["digests"] > 2 * 20 * 64
