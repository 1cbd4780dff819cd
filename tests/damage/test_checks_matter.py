"""Disable each check of the verification SQL in turn: a damage gets through, or is misreported.

Each entry holds the check's text. If that text changes, its test fails until the entry follows.
"""

import re
from contextlib import closing
from functools import partial
from typing import NamedTuple

import pytest

from loopx_sqlite import Error, StoreDamaged, testing
from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.contract.store import Commit, Conflict
from loopx_sqlite.sqlite.store import SqliteStore
from tests.damage.specimen import damage_named

IDENTITY = "sqlite:" + "a" * 32
STATE = {"list": [1, 2], "object": {"a": 1}, "text": "x"}
SPLICE = {"op": "splice", "path": ["list"], "index": 0, "remove": 0, "insert": []}
SET = {"op": "set", "path": ["text"], "value": "x"}


def request(n, basis=None, **changes):
    """The state never changes, so a delta that is skipped or does nothing fits every digest."""
    basis = n - 1 if basis is None else basis
    revision = f"{IDENTITY}:{basis}" if basis else None
    fields = {"expected_revision": revision, "operation_id": f"op-{n}", "projection": STATE}
    return Commit(**fields | changes)


# Damages. A string is a name in the catalogue.


def cell(table, column, value, cursor=1):
    return partial(testing.set_cell, table=table, column=column, value=value, cursor=cursor)


def delta(text):
    return cell("commits", "delta", text, 2)


def operation(good, without=None, **changes):
    fields = {name: value for name, value in (good | changes).items() if name != without}
    return delta(canonical.encode(deltas.wrap([fields])).decode())


def lose(*rows):
    def apply(path):
        for table, cursor in rows:
            testing.delete_row(path, table, cursor)

    return apply


def identity(text):
    return cell("metadata", "store_identity", text)


def stray_index_entry(path):
    testing.add_row(path, "commits", 71)
    testing.delete_row(path, "commits", 71, update_index=False)


def lose_entry(cursor):
    """Out of the index, with a stray entry far from it to keep the count right."""

    def apply(path):
        testing.set_index_entry(path, cursor, None)
        stray_index_entry(path)

    return apply


def misspell_entry(path):
    testing.set_cell(path, "commits", "operation_id", "op-5 ", 5)
    testing.set_cell(path, "commits", "operation_id", "op-5", 5, update_index=False)


def nothing(path):
    pass


# Calls.


def load(store):
    return store.head()


def prove(store):
    return store.receipt("op-5")


def load_as_selected(store):
    with SqliteStore(store.path, testing.stores.GOAL_ID, identity=IDENTITY) as selected:
        return selected.head()


def commit(*arguments, **changes):
    return lambda store: store.commit(request(*arguments, **changes))


def audit(store):
    if faults := list(store.audit()):
        raise StoreDamaged(store.path, faults)


class Check(NamedTuple):
    text: str
    disabled: str
    damage: object
    fault: str
    call: object = prove
    commits: int = 70


MALFORMED, NOT_APPLIED = "delta_malformed", "delta_does_not_apply"
# fmt: off
CHECKS = {
    "check_identity": [
        Check("EXISTS (SELECT 1 FROM metadata)", "1", "metadata:deleted", "metadata_missing"),
        Check("count(*) = 1", "1", "metadata:stray", "stray_row"),
        Check("min(singleton) IS 1", "1", "metadata.singleton:altered", "stray_row"),
        Check("schema_version IS NOT 'loopx_sqlite_authority_store_v2'", "0",
              "metadata.schema_version:altered", "other_format"),
        Check("typeof(goal_id) <> 'text'", "0", "metadata.goal_id:null", "other_goal"),
        Check("goal_id <> nullif(:goal_id, '')", "0", "metadata.goal_id:altered", "other_goal"),
        Check("typeof(store_identity) <> 'text'", "0", identity(None), "identity_malformed"),
        Check("length(CAST(store_identity AS BLOB)) <> 39", "0", identity(IDENTITY + "\0"),
              "identity_malformed"),
        Check("length(store_identity) <> 39", "0", identity(IDENTITY[:-1] + "\0"),
              "identity_malformed"),
        Check("store_identity NOT GLOB 'sqlite:*'", "0", identity("S" + IDENTITY[1:]),
              "identity_malformed"),
        Check("substr(store_identity, 8) GLOB '*[^0-9a-f]*'", "0", identity(IDENTITY[:-1] + "g"),
              "identity_malformed"),
        Check("store_identity <> nullif(:identity, '')", "0", "metadata.store_identity:altered",
              "other_identity", load_as_selected, 1),
    ],
    "check_gaps": [
        Check("(SELECT count(*) FROM commits) <> coalesce((SELECT max(cursor) FROM commits), 0)",
              "0", "commits@33:deleted", "commit_missing", load),
        Check("(SELECT min(cursor) FROM commits) <> 1", "0", cell("commits", "cursor", 0, 33),
              "stray_row", load),
        Check("NOT EXISTS (SELECT 1 FROM commits WHERE cursor = own.cursor - 1)", "0",
              "commits@33:deleted", "commit_missing", load),
        Check("is_wrong AND NOT EXISTS (SELECT 1 FROM located)", "0", "index@33:deleted",
              "operation_hidden", load),
    ],
    "check_index": [
        Check("stored.cursor IS NOT (SELECT cursor FROM commits WHERE operation_id = "
              "stored.operation_id)", "0", "index@33:deleted", "operation_hidden", load),
        Check("entry.operation_id IS NOT (SELECT operation_id FROM commits NOT INDEXED WHERE "
              "cursor = entry.cursor)", "0", stray_index_entry, "index_entry_wrong", load),
    ],
    "check_head": [
        Check("newest.cursor IS NOT NULL", "0", lose(("head", 1), ("checkpoints", 1)),
              "head_missing", load, 1),
        Check("OR EXISTS (SELECT 1 FROM checkpoints)", "", lose(("head", 1), ("commits", 1)),
              "head_missing", load, 1),
        Check("singleton IS NOT 1", "0", "head.singleton:altered", "stray_row", load),
        Check("head.cursor IS NOT newest.cursor", "0", "commits@71:stray", "head_not_newest", load),
        Check("head.state_digest IS NOT own.state_digest", "0", "commits.state_digest@70:altered",
              "head_digest_mismatch", load),
        Check("WHEN own.cursor IS NULL THEN 'commit_missing'", "", "commits@70:deleted",
              "commit_missing", load),
        Check("typeof(projection) <> 'text'", "0", "head.projection:blob", "wrong_type", load),
        Check("parent.cursor IS NOT NULL", "0", "commits.parent_state_digest@70:altered",
              "parent_mismatch", load),
        Check("own.cursor = 1", "0", "commits.parent_state_digest@1:altered", "parent_mismatch",
              load, 1),
        Check("newest.cursor > 0", "0", "checkpoints@65:deleted", "checkpoint_missing", load),
    ],
    "verify_head": [
        Check("commit_hash IS commit_digest", "1", "commits.events@70:altered",
              "commit_digest_mismatch", load),
        Check("state_hash IS state_digest", "1", "head.projection:altered",
              "head_digest_mismatch", load),
    ],
    "verify_checkpoint": [
        Check("typeof(projection) = 'text'", "1", "checkpoints.projection@1:blob",
              "checkpoint_digest_mismatch"),
        Check("(state_hash = projection_digest AND", "(", "checkpoints.projection_digest@1:altered",
              "checkpoint_digest_mismatch"),
        Check("AND state_hash = state_digest)", ")", "commits.state_digest@1:altered",
              "checkpoint_digest_mismatch"),
        Check("checkpoints.cursor IS NOT NULL", "1", "checkpoints@1:deleted", "checkpoint_missing"),
    ],
    "check_checkpoints": [
        Check("cursor % 64 <> 1", "0", "checkpoints@2:stray", "stray_row", audit),
        Check("cursor > coalesce(CAST(nullif(:newest, '') AS INTEGER), "
              "(SELECT max(cursor) FROM commits), 0)", "0",
              "checkpoints@129:stray", "stray_row", audit),
    ],
    "check_window": [
        Check("own.cursor IS NULL", "0", "commits@3:deleted_behind_index", "commit_missing"),
        *(Check(f"typeof(own.{column}) <> 'text'", "0", f"commits.{column}@3:blob", "wrong_type")
          for column in ("operation_id", "delta", "events", "receipts")),
        Check("own.cursor = 1", "0", "commits.parent_state_digest@1:altered", "parent_mismatch"),
        Check("own.parent_state_digest IS NOT parent.state_digest", "0",
              "commits.parent_state_digest@3:null", "parent_mismatch"),
    ],
    "find_operation": [
        Check("IS :operation_id", "IS NOT NULL", "index@5:misdirected", "index_entry_wrong"),
    ],
    "check_hidden_operation": [
        Check("WHERE operation_id = :operation_id AND", "WHERE 0 AND", lose_entry(67),
              "operation_hidden", lambda store: store.receipt("op-67")),
        Check("OR entry.operation_id IS NOT (SELECT operation_id FROM commits NOT INDEXED WHERE "
              "cursor = entry.cursor)", "", misspell_entry, "operation_hidden"),
        Check("(operation_id = :operation_id OR", "(", lose_entry(5), "operation_hidden",
              commit(5, events=[{"drifted": True}])),
        Check("commit_digest = :commit_digest", "0", "commits.operation_id@5:altered",
              "operation_hidden", commit(5)),
    ],
    "check_replay": [
        Check("commit_digest = :commit_digest", "1", nothing, "operation_id_exists",
              commit(5, events=[{"drifted": True}])),
    ],
    "check_basis": [
        Check("IS NOT metadata.store_identity || ':' || head.cursor", "AND 0",
              nothing, "provider_revision_mismatch", commit(71, basis=69)),
    ],
    "verify_window": [
        Check("json_valid(delta)", "1",
              delta('{"schema_version":"authority_state_delta_v0","operations":[],}'), MALFORMED),
        Check("""json_remove(delta, '$.operations') = '{"schema_version":"""
              """"authority_state_delta_v0"}'""", "1", delta('{"operations":[]}'), MALFORMED),
        Check("json_type(delta, '$.operations') = 'array'", "1",
              delta('{"schema_version":"authority_state_delta_v0","operations":{}}'), MALFORMED),
        Check("iif(item.type = 'object', item.value)", "item.value",
              delta(canonical.encode(deltas.wrap([canonical.encode(SET).decode()])).decode()),
              MALFORMED),
        Check("type <> 'text'", "0", operation(SET, path=[0]), MALFORMED),
        Check("json_array_length(op, '$.path') > 0", "1", operation(SET, path="text"), MALFORMED),
        Check("json_remove(op, '$.op', '$.path', '$.index', '$.remove', '$.insert') = '{}'", "1",
              operation(SPLICE, extra=1), MALFORMED),
        Check("json_type(op, '$.insert') = 'array'", "1", operation(SPLICE, insert={}), MALFORMED),
        *(Check(f"json_type(op, '$.{field}') = 'integer'", "1",
                operation(SPLICE, **{field: False}), MALFORMED) for field in ("index", "remove")),
        *(Check(f"op ->> '{field}' >= 0", "1", operation(SPLICE, **{field: -1}), MALFORMED)
          for field in ("index", "remove")),
        Check("json_remove(op, '$.op', '$.path', '$.value') = '{}'", "1", operation(SET, extra=1),
              MALFORMED),
        Check("json_type(op, '$.value') IS NOT NULL", "1", operation(SET, "value"), MALFORMED),
        Check("json_remove(op, '$.op', '$.path') = '{}'", "1", operation(SET, op="remove"),
              MALFORMED),
        Check("'[null]'", "'[]'", delta("[]"), MALFORMED),
        Check("IS TRUE AS is_valid", "IS NOT FALSE AS is_valid",
              operation(SET, op="add"), MALFORMED),
        Check("WHERE NOT is_valid", "WHERE 0", operation(SET, extra=1), MALFORMED),
        Check("json_type(object, path) IS NOT 'array'", "0",
              operation(SPLICE, path=["object"], insert=[1]), NOT_APPLIED),
        Check("at + removed > json_array_length(object, path)",
              "0", operation(SPLICE, index=2, remove=1, insert=[3]), NOT_APPLIED),
        Check("kind = 'remove' AND json_type(object, path) IS NOT NULL", "kind = 'remove'",
              operation(SET, "value", op="remove", path=["absent"]), NOT_APPLIED),
        Check("json_type(object, parent_path) IS NOT 'object'", "0",
              operation(SET, path=["text", "a"]), NOT_APPLIED),
        Check("total(has_failed) = 0", "1",
              operation(SET, "value", op="remove", path=["absent"]), NOT_APPLIED),
        Check("NOT has_state", "0", operation(SPLICE, index=3), NOT_APPLIED),
        Check("commit_hash IS NOT digests.commit_digest", "0", "commits.receipts@3:altered",
              "commit_digest_mismatch"),
        Check("state_hash IS NOT digests.state_digest", "0", "commits.state_digest@5:altered",
              "state_digest_mismatch"),
    ],
}
# fmt: on


@pytest.fixture(scope="module")
def sound_stores(tmp_path_factory):
    paths = {count: tmp_path_factory.mktemp("checks") / "sound.sqlite" for count in (1, 70)}
    for count, path in paths.items():
        with SqliteStore(path, testing.stores.GOAL_ID, identity=IDENTITY) as store:
            store.fill(map(request, range(1, count + 1)))
    return paths


def one_line(sql):
    return " ".join(re.sub("--.*", "", sql).split())


def report(path, call):
    """The first thing that the caller is told."""
    with closing(testing.open_store(path)) as store:
        try:
            answer = call(store)
        except StoreDamaged as refusal:
            return str(refusal.faults[0])
        except Error as refusal:
            return refusal.message
    return answer.kind if isinstance(answer, Conflict) else "got through"


@pytest.mark.parametrize(
    ("name", "check"),
    [
        pytest.param(name, check, id=f"{name}: {check.text[:60]}")
        for name, checks in CHECKS.items()
        for check in checks
    ],
)
def test_without_it_a_damage_gets_through(name, check, sound_stores, tmp_path, monkeypatch):
    sql, sound = one_line(SQLITE[name]), sound_stores[check.commits]
    assert sql.count(check.text) == 1, f"{name}.sql has changed; bring this entry up to date"
    path = testing.copy(sound, tmp_path / "damaged.sqlite")
    is_named = isinstance(check.damage, str)
    (damage_named(path, check.damage).apply if is_named else check.damage)(path)
    assert check.fault in report(path, check.call)

    monkeypatch.setitem(SQLITE, name, sql.replace(check.text, check.disabled))

    assert report(sound, prove) == "got through", "the mutation must leave valid SQL"
    assert check.fault not in report(path, check.call)


def test_every_check_file_and_every_fault_that_one_names_has_an_entry():
    assert {name for name in SQLITE.names() if name.startswith(("check_", "verify_"))} <= {*CHECKS}
    for name, checks in CHECKS.items():
        named = set(re.findall(r"'([a-z]+(?:_[a-z]+)+)'", one_line(SQLITE[name])))
        # A store reports what check_index.sql then finds, in place of this one.
        named -= {"index_miscounts"}
        named -= {"invalid_range"}  # No store asks for one. See tests/dba/test_parameters.py.
        named -= {"commit_unproved"}  # A mistake in a step. tests/sqlite/test_walk.py plants some.
        assert named <= {check.fault for check in checks}, name
