"""Every named damage against every call: the true answer, or a refusal that says what and where."""

import tempfile
from contextlib import closing

import pytest

from loopx_sqlite import Error, StoreRolledBack, StoreUnsupported, testing
from loopx_sqlite.contract.deltas import checkpoint_of
from tests.damage.specimen import NEWEST, attempt, faults_of

OLD, LIVE = 33, 67
# Damage here makes the file some other store, or no store, rather than a faulty one.
IDENTIFYING = ("schema_version", "goal_id", "store_identity")


def catalogue(name, cursors):
    with tempfile.TemporaryDirectory() as directory:
        return testing.damages(testing.build(f"{directory}/{name}", NEWEST), cursors)


def each(damages):
    return pytest.mark.parametrize("damage", damages, ids=lambda damage: damage.name)


def answers(specimen, damage, warm, cursor):
    """Each `(call, answer, true answer)`, every call being its Goal's first since the damage."""
    calls = specimen.calls(cursor)
    goals = {name: specimen.open(warm) for name in calls}
    damage.apply(specimen.path)
    before = testing.snapshot(specimen.path)
    found = {
        name: attempt(call, goals[name]) for name, (call, _) in calls.items() if name != "renew"
    }
    assert testing.snapshot(specimen.path) == before
    found["renew"] = attempt(calls["renew"][0], goals["renew"])
    specimen.close()
    if isinstance(found["renew"], Error):
        assert testing.snapshot(specimen.path) == before
    else:
        specimen.assert_renewed_once()
    return [(name, found[name], calls[name][1]) for name in calls]


def assert_explains(refusal, damage):
    assert "Nothing was written" in refusal.message
    faults = faults_of(refusal)
    if damage.seen_by == "goal":
        assert isinstance(refusal, StoreRolledBack)
    elif not faults:
        assert damage.column in IDENTIFYING or damage.name == "file:emptied", refusal
    elif damage.cursor is not None:
        # Where two rows disagree, either may be named.
        other = {"head.cursor:altered": NEWEST - 1, f"commits@{NEWEST + 1}:stray": NEWEST}
        if damage.name.startswith(f"commits.state_digest@{NEWEST - 1}:"):
            other[damage.name] = NEWEST
        if damage.name.startswith("committed@") and damage.name.endswith(":repeated"):
            other[damage.name] = damage.cursor + 1
        if damage.name == f"committed@{NEWEST}:deleted":
            other[damage.name] = NEWEST - 1
        assert other.get(damage.name, damage.cursor) in [at for _, at in faults], refusal


def check_sqlite(specimen, damage, warm):
    cursor = damage.cursor if damage.cursor in specimen.requests else LIVE
    is_live = cursor >= checkpoint_of(NEWEST)
    for call, answer, truth in answers(specimen, damage, warm, cursor):
        if damage.seen_by in ("load", "goal"):
            must_refuse = True
        elif damage.table == "index":
            must_refuse = call in ("replay", "receipt", "resend")
        elif damage.seen_by == "window":
            must_refuse = is_live if call == "renew" else call != "load"
        else:
            must_refuse = False
        is_hidden = damage.column == "operation_id" and not is_live

        if is_hidden and call == "receipt" and answer is None:
            continue  # See test_unseen.py for these two.
        if is_hidden and call == "resend" and getattr(answer, "code", "") == "version_mismatch":
            continue
        if isinstance(answer, Error):
            assert_explains(answer, damage)
        else:
            assert not must_refuse, call
            assert answer == truth, call
        if call == "renew" and not must_refuse:
            assert answer == truth, "damage that a renewal does not read must not stop it"


def check_file(specimen, damage, warm):
    for call, answer, _ in answers(specimen, damage, warm, LIVE):
        assert isinstance(answer, Error), call
        assert_explains(answer, damage)


SQLITE_DAMAGES = catalogue("store.sqlite", [OLD, 65, LIVE, NEWEST])
warm_and_cold = pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])


@warm_and_cold
@each(SQLITE_DAMAGES)
def test_sqlite_tells_the_truth_or_names_the_fault(specimen, damage, warm):
    check_sqlite(specimen, damage, warm)


@warm_and_cold
@each(catalogue("store.json", [65, NEWEST]))
def test_any_damage_to_a_file_document_refuses_everything(specimen_of, damage, warm):
    check_file(specimen_of("file"), damage, warm)


def test_the_audit_sees_all_that_the_catalogue_says_a_proof_can(specimen):
    for damage in testing.damages(specimen.path, [65]):
        specimen.reset()
        damage.apply(specimen.path)
        with closing(testing.open_store(specimen.path)) as store:
            found = attempt(list, store.audit())
        assert not isinstance(found, Error) or isinstance(found, StoreUnsupported), damage.name
        assert found or damage.why_unseen, damage.name


def test_damage_earlier_in_a_window_refuses_replays_in_that_window_alone(specimen):
    inside = [d for d in SQLITE_DAMAGES if d.cursor in (1, OLD) and d.seen_by == "window"]
    assert len(inside) > 35
    for damage in inside:
        specimen.reset()
        damage.apply(specimen.path)
        with closing(testing.open_store(specimen.path)) as store:
            assert_explains(attempt(store.commit, specimen.requests[64]), damage)
            assert store.commit(specimen.requests[LIVE]) == specimen.applied[LIVE]


@pytest.mark.soak
def test_the_matrix_holds_at_each_edge_of_each_window(any_specimen):
    check = check_sqlite if any_specimen.provider == "sqlite" else check_file
    damages = testing.damages(any_specimen.path, [1, 2, OLD, 63, 64, 65, 66, 69, NEWEST])
    for damage in damages:
        for warm in (False, True):
            any_specimen.reset()
            try:
                check(any_specimen, damage, warm)
            except AssertionError as failure:
                failure.add_note(f"{damage.name}, {warm=}")
                raise
    print(f"\n{any_specimen.provider}: {len(damages)} damages, each cold and warm")
