"""SQLite, File and a plain list, driven alike through commits, retries, drift and reopenings."""

import shutil
import tempfile

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.store import Applied, Commit
from tests.support import strategies
from tests.support.stores import Site, request

records = st.lists(strategies.objects, max_size=2)
positions = st.integers(0, 200)


def body(commit):
    return commit.operation_id, commit.projection.text, commit.events, commit.receipts


def stored_body(entry, projection):
    events, receipts = canonical.encode(entry.events), canonical.encode(entry.receipts)
    return entry.operation_id, projection.text, events, receipts


class Stores(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = tempfile.mkdtemp()
        self.sites = [Site(name, f"{self.directory}/{name}") for name in ("sqlite", "file")]
        self.stores = [site.open() for site in self.sites]
        self.history = []

    @initialize(commits=st.sampled_from([0, 61, 63, 126]))
    def start_near_a_checkpoint(self, commits):
        self.history = [body(request(number)) for number in range(1, commits + 1)]
        self.revisions = []
        for store in self.stores:
            store.fill(map(request, range(1, commits + 1)))
            page = store.scan(0, 200).transactions
            self.revisions.append([None, *(entry.revision for entry, _ in page)])

    def send(self, basis, operation_id, projection, events, receipts, respond=True):
        fields = {"projection": projection, "events": events, "receipts": receipts}
        sent = body(Commit(expected_revision=None, operation_id=operation_id, **fields))
        if sent in self.history:
            expected = self.history.index(sent) + 1
        elif any(operation_id == known[0] for known in self.history):
            expected = "operation_id_exists"
        elif basis != len(self.history):
            expected = "provider_revision_mismatch"
        else:
            self.history.append(sent)
            expected = len(self.history)

        for index, revisions in enumerate(self.revisions):
            # A response is lost with the process that was to get it.
            store = self.stores[index] if respond else self.sites[index].open()
            result = store.commit(
                Commit(expected_revision=revisions[basis], operation_id=operation_id, **fields)
            )
            if len(revisions) == len(self.history):
                revisions.append(result.revision)
            if isinstance(result, Applied):
                assert result[:2] == (expected, revisions[expected])
            else:
                assert result == (expected, len(self.history), revisions[-1])

    def recorded(self, position):
        """Counted back from the head, so that small draws stay near the checkpoint."""
        index = (-1 - position) % len(self.history)
        operation_id, *texts = self.history[index]
        return index, [operation_id, *map(canonical.decode, texts)]

    @rule(data=st.data(), events=records, receipts=records, lost=st.booleans())
    def commit(self, data, events, receipts, lost):
        basis = len(self.history)
        before = canonical.decode(self.history[-1][1]) if basis else {}
        fields = f"op-{basis + 1}", data.draw(strategies.changed(before)), events, receipts
        if lost:
            self.send(basis, *fields, respond=False)
        self.send(basis, *fields)

    @precondition(lambda self: self.history)
    @rule(position=positions)
    def commit_on_a_stale_basis(self, position):
        self.send(self.recorded(position)[0], "never", {}, [], [])

    @precondition(lambda self: self.history)
    @rule(position=positions, current=st.booleans())
    def retry(self, position, current):
        basis, fields = self.recorded(position)
        self.send(len(self.history) if current else basis, *fields)

    @precondition(lambda self: self.history)
    @rule(data=st.data(), position=positions, field=st.integers(1, 3))
    def retry_with_drift(self, data, position, field):
        basis, fields = self.recorded(position)
        fields[field] = data.draw(strategies.changed(fields[1]) if field == 1 else records)
        self.send(basis, *fields)

    @rule(index=st.integers(0, 1))
    def reopen(self, index):
        self.stores[index].close()
        self.stores[index] = self.sites[index].open()

    @precondition(lambda self: self.history)
    @rule(position=positions, limit=st.integers(1, 70))
    def read_history(self, position, limit):
        after, _ = self.recorded(position)
        for store in self.stores:
            page, has_more = store.scan(after, limit)
            assert [stored_body(*commit) for commit in page] == self.history[after:][:limit]
            assert has_more == (after + limit < len(self.history))
            assert store.receipt(self.history[after][0]) == page[0][0]

    @invariant()
    def heads_agree(self):
        for store, revisions in zip(self.stores, self.revisions, strict=True):
            head = store.head()
            found = head and (head.cursor, head.revision, head.projection.text)
            newest = self.history and (len(self.history), revisions[-1], self.history[-1][1])
            assert found == (newest or None)

    def teardown(self):
        try:
            for site in self.sites:
                store = site.open()
                page = store.scan(0, 1000).transactions
                assert [stored_body(*commit) for commit in page] == self.history
                assert list(store.audit()) == []
        finally:
            for site in self.sites:
                site.close()
            shutil.rmtree(self.directory)


@pytest.mark.parametrize("runs", [20, pytest.param(1000, marks=pytest.mark.soak)])
def test_sqlite_file_and_a_list_agree(runs):
    run_state_machine_as_test(Stores, settings=settings(max_examples=runs, stateful_step_count=30))
