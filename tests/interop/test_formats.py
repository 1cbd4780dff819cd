"""For any JSON that we accept, both tools write the same bytes and prove each other's deltas."""

import json
import tempfile
from contextlib import closing

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from file_provider import store as file_store
from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.store import Applied, Commit
from loopx_sqlite.sqlite import paths as sqlite_paths
from loopx_sqlite.sqlite import store as sqlite_store
from tests.support import strategies
from tools.peer.loopx import Driver
from tools.peer.make_goal import GOAL_ID


class Stores:
    """One store, as each tool opens it."""

    def __init__(self, driver, provider, directory):
        self._where = (provider, directory, GOAL_ID)
        self._driver = driver
        paths = sqlite_paths if provider == "sqlite" else file_store
        kind = sqlite_store.SqliteStore if provider == "sqlite" else file_store.FileStore
        self.open = lambda: closing(kind(paths.store_path(directory, GOAL_ID), GOAL_ID))

    def loopx(self, method, *args):
        return self._driver.store(*self._where, method, *args)

    def commit(self, tool, basis, cursor, state, record):
        """Returns the revision. `record` serves as the event and as the receipt."""
        body = {"operation_id": f"op-{cursor}", "events": [record], "receipts": [record]}
        if tool == "loopx":
            request = body | {"expected_provider_revision": basis, "next_projection": state}
            result = self.loopx("commitAuthority", request)
            assert (result["status"], result.get("cursor")) == ("applied", str(cursor)), result
            return result["provider_revision"]
        with self.open() as store:
            result = store.commit(Commit(expected_revision=basis, projection=state, **body))
        assert isinstance(result, Applied)
        assert result.cursor == cursor
        return result.revision


def readable(value):
    r"""`value` with no backslash in a key, because Node 24.16 can then misread other keys.

    Once its JSON.parse has seen {"a":1,"\\":1}, it reads {"a":1,"\t":1} as that same object.
    """
    if isinstance(value, dict):
        return {key.replace("\\", "/"): readable(item) for key, item in value.items()}
    return list(map(readable, value)) if isinstance(value, list) else value


@st.composite
def histories(draw, shortest, longest):
    states = [draw(strategies.objects)]
    for _ in range(draw(st.integers(shortest, longest)) - 1):
        states.append(draw(strategies.changed(states[-1])))
    return readable(states)


def check_history(driver, provider, states, writers, record):
    with tempfile.TemporaryDirectory() as directory:
        stores = Stores(driver, provider, directory)
        revisions = [None]
        for cursor, state in enumerate(states, 1):
            tool = writers[cursor % len(writers)]
            revisions.append(stores.commit(tool, revisions[-1], cursor, state, record))
        for cursor in {1, len(states) // 2 + 1, len(states)}:
            for tool in ("ours", "loopx"):
                replayed = stores.commit(tool, None, cursor, states[cursor - 1], record)
                assert replayed == revisions[cursor]

        expected = [canonical.encode(state) for state in states]
        with stores.open() as store:
            assert list(store.audit()) == []
            assert [state.text for _, state in store.scan(0, 200).transactions] == expected
        if provider == "sqlite":
            assert stores.loopx("verifyAuthorityHistory")["status"] == "verified"
        theirs = stores.loopx("scanCommitted", None, 200)["transactions"]
        assert [canonical.encode(commit["projection"]) for commit in theirs] == expected


WRITERS = st.sampled_from([["ours"], ["loopx"], ["ours", "loopx"], ["ours", "loopx", "loopx"]])


@settings(max_examples=1500)
@given(strategies.values.map(readable))
def test_our_canonical_bytes_are_those_of_loopx(driver, value):
    assert canonical.encode(value) == bytes.fromhex(driver("canonical", value=value))


@settings(max_examples=100)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=100, max_size=100))
def test_we_read_back_every_number_as_loopx_spelled_it(driver, numbers):
    theirs = bytes.fromhex(driver("canonical", value=numbers))

    assert canonical.encode(canonical.decode(theirs)) == theirs
    assert canonical.encode(json.loads(theirs)) == canonical.encode(numbers) == theirs


@settings(max_examples=60)
@given(states=histories(2, 10), writers=WRITERS, record=strategies.objects.map(readable))
def test_each_tool_proves_and_replays_what_either_wrote(driver, provider, states, writers, record):
    check_history(driver, provider, states, writers, record)


@settings(max_examples=5, phases=[Phase.generate])
@given(states=histories(8, 12), writers=WRITERS)
def test_each_tool_proves_what_either_wrote_across_checkpoints(driver, provider, states, writers):
    there_and_back = (states + states[::-1]) * 9
    check_history(driver, provider, there_and_back[:131], writers, {})


def test_both_tools_agree_on_keys_that_hold_a_backslash(peer, provider):
    states = [{"\\": {'\\"': n, "a\\b": [n] * n}} for n in range(4)]
    with Driver(peer) as unspoiled:  # See `readable`.
        check_history(unspoiled, provider, states, ["ours", "loopx"], states[0])
