"""The proof cache spares the next writer a proof, and can never make damage pass."""

from pathlib import Path

import pytest

from loopx_sqlite import StoreDamaged, testing
from loopx_sqlite.contract.store import Commit
from tests.damage.specimen import NEWEST
from tests.damage.test_matrix import LIVE, SQLITE_DAMAGES, check_sqlite, each
from tests.damage.tracing import tracing
from tests.support.goals import Project


def cache_of(specimen):
    return Path(specimen.project.layout.proof_cache)


def walks(call):
    """The first and last cursor of each run of the window proof."""
    with tracing() as transactions:
        call()
    steps = [step for transaction in transactions for step in transaction]
    return [(s.values["start"], s.values["cursor"]) for s in steps if s.name == "verify_window"]


def commit_after(head, extra=None, **records):
    projection = head.projection.value() | {"extra": extra}
    return Commit(
        expected_revision=head.revision, operation_id="raw", projection=projection, **records
    )


def remove(specimen):
    cache_of(specimen).unlink()


def make_stale(specimen):
    """As one commit earlier, but for the cursor, so that only the digest can tell."""
    testing.roll_back(specimen.path, NEWEST - 2)
    with specimen.open() as goal:
        goal.authority.raw_store().commit(specimen.requests[NEWEST - 1])
        stale = cache_of(specimen).read_bytes()
    specimen.reset()
    cache_of(specimen).write_bytes(stale.replace(b" %d " % (NEWEST - 1), b" %d " % NEWEST))


def tear(specimen):
    cache_of(specimen).write_bytes(cache_of(specimen).read_bytes()[:40])


def garble(specimen):
    cache_of(specimen).write_bytes(cache_of(specimen).read_bytes()[:20] + b"\xff\0" * 40)


def put_a_directory_there(specimen):
    remove(specimen)
    cache_of(specimen).mkdir()


@pytest.fixture(params=[remove, make_stale, tear, garble, put_a_directory_there])
def spoiled(request, specimen):
    request.param(specimen)
    yield specimen
    if cache_of(specimen).is_dir():
        cache_of(specimen).rmdir()


def test_a_new_writer_proves_only_its_own_commit(specimen):
    assert walks(lambda: specimen.renew(specimen.open())) == [(NEWEST, NEWEST + 1)]


def test_writers_that_take_turns_prove_only_their_own_commits(specimen):
    goals = [specimen.open() for _ in range(3)]

    def take_turns():
        for turn in range(70):  # Past a checkpoint.
            specimen.renew(goals[turn % 3], specimen.version + turn)

    assert walks(take_turns) == [(cursor, cursor + 1) for cursor in range(NEWEST, NEWEST + 70)]


def test_commits_by_a_writer_without_the_cache_are_proved(specimen):
    goal = specimen.open(warm=True)
    with testing.open_store(specimen.path) as other:
        other.commit(commit_after(specimen.head))

    assert walks(lambda: specimen.renew(goal)) == [(NEWEST, NEWEST + 1), (NEWEST + 1, NEWEST + 2)]


@pytest.fixture
def two_goals(tmp_path):
    """On a state that is large enough to be edited rather than parsed again."""
    with Project(tmp_path) as project, project.open() as other:
        project.goal.add_todo("Long " * 100, todo_id="todo_long")
        yield project, other


def test_another_writers_commit_leaves_the_parsed_todos_in_place(two_goals):
    project, other = two_goals
    todos = other.authority.store().head().projection.member("todos")

    project.acquire()
    head = other.authority.store().head()

    assert head == project.head()
    assert any(ours is theirs for ours in todos for theirs in head.projection.member("todos"))


@pytest.mark.parametrize("delta", ["[", "7", '{"operations":[{}]}', '{"operations":[]}'])
def test_a_damaged_delta_of_another_writers_does_not_reach_the_head(two_goals, delta):
    project, other = two_goals
    other.inspect("todo_work")
    acquired = project.acquire()

    testing.set_cell(project.store_path, "commits", "delta", delta, acquired.cursor)

    assert other.inspect("todo_work").lease == acquired.lease
    with pytest.raises(StoreDamaged, match=f"cursor {acquired.cursor}"):
        other.add_todo("More")


def test_a_replay_a_receipt_and_a_scan_prove_afresh(specimen):
    goal = specimen.open(warm=True)
    for name, (call, _) in specimen.calls(LIVE).items():
        if name not in ("load", "renew"):
            assert walks(lambda call=call: call(goal))[0][0] == 65, name


def test_a_spoiled_cache_costs_one_proof(spoiled):
    assert walks(lambda: spoiled.renew(spoiled.open())) == [(65, NEWEST), (NEWEST, NEWEST + 1)]
    spoiled.assert_renewed_once()


def test_a_spoiled_cache_lets_no_damage_pass(spoiled):
    testing.set_cell(spoiled.path, "commits", "receipts", "[]", LIVE)

    with pytest.raises(StoreDamaged, match=f"cursor {LIVE}"):
        spoiled.renew(spoiled.open())


def test_another_goals_cache_vouches_for_nothing(specimen, tmp_path):
    with Project(tmp_path) as other:
        result = other.acquire()
        while result.cursor < NEWEST:
            result = other.renew(result.lease.version)
    cache_of(specimen).write_bytes(Path(other.layout.proof_cache).read_bytes())

    assert walks(lambda: specimen.renew(specimen.open()))[0] == (65, NEWEST)


@pytest.mark.parametrize("text", ["of the window before", "altered"])
def test_the_cache_does_not_vouch_for_a_checkpoints_text(specimen, text):
    behind, writer = specimen.open(warm=True), specimen.open()
    for turn in range(61):
        specimen.renew(writer, specimen.version + turn)
    stored = dict(row[::2] for row in testing.snapshot(specimen.path)["checkpoints.projection"])
    wrong = stored[129].replace(b"agent-a", b"agent-b") if text == "altered" else stored[65]

    testing.set_cell(specimen.path, "checkpoints", "projection", wrong.decode(), 129)

    for goal in (behind, writer, specimen.open()):
        with pytest.raises(StoreDamaged, match="checkpoint_digest_mismatch at cursor 129"):
            specimen.renew(goal, specimen.version + 61)


@pytest.mark.parametrize("column", ["delta", "events", "receipts"])
def test_damage_to_a_cell_too_large_to_keep_is_seen(specimen, column):
    goal, large = specimen.open(), [{"text": "x" * 300_000}]
    store = goal.authority.store()
    store.commit(commit_after(specimen.head, extra=large, events=large, receipts=large))
    specimen.renew(goal)
    cells = testing.snapshot(specimen.path)[f"commits.{column}"]
    stored = cells[NEWEST][2].decode()

    testing.set_cell(specimen.path, "commits", column, stored.replace("xx", "xy", 1), NEWEST + 1)

    for writer in (goal, specimen.open()):
        with pytest.raises(StoreDamaged, match=f"cursor {NEWEST + 1}"):
            specimen.renew(writer, specimen.version + 1)


# test_matrix.py runs with the cache that the specimen's last renewal left.
@pytest.mark.system
@each([damage for damage in SQLITE_DAMAGES if (damage.cursor or 0) >= 65])
def test_the_live_window_is_judged_the_same_without_a_cache(specimen, damage):
    remove(specimen)
    check_sqlite(specimen, damage, warm=False)
