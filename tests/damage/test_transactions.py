"""What a call reads, and inside which transaction."""

from contextlib import closing, contextmanager

import apsw
import pytest

from loopx_sqlite import testing
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.sqlite import connection, hashing
from loopx_sqlite.sqlite.connection import Transaction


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
