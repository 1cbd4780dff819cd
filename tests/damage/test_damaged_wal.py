"""SQLite passes over a WAL from its first damaged byte on. What it holds must not be deleted."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.goals import GOAL_ID, Project

DIES_AFTER_ACQUIRING = """
import os, sys
from loopx_sqlite import Goal
goal = Goal.open(*sys.argv[1:])
goal.add_todo("More")
goal.acquire("todo_work", owner="agent-a", idempotency_key="execution-a")
os._exit(0)
"""
REQUESTS = [
    "goal health",
    "db verify",
    "db log",
    "db query check_head",
    "db repair",
    "db restore --from current",
    "task-lease acquire --todo-id todo_work --owner agent-b --idempotency-key other",
]


@pytest.mark.parametrize("offset", [17, 100, -100], ids=["header", "first frame", "last frame"])
def test_a_damaged_wal_is_left_as_it_is_and_can_be_mended(tmp_path, offset):
    with Project(tmp_path, real_time=True) as project:
        wal = Path(f"{project.store_path}-wal")
    writer = [sys.executable, "-c", DIES_AFTER_ACQUIRING, GOAL_ID, project.registry]
    subprocess.run(writer, check=True)
    sound = wal.read_bytes()
    damaged = bytearray(sound)
    damaged[offset] ^= 1
    wal.write_bytes(damaged)

    for words in REQUESTS:
        project.call(words)
        assert wal.read_bytes() == damaged, words

    wal.write_bytes(sound)
    with project.goal:
        assert project.renew(1).status == "applied"
    assert not wal.exists()


def test_a_goal_that_is_never_closed_leaves_no_wal_and_no_complaint_at_exit(tmp_path):
    with Project(tmp_path, real_time=True) as project:
        wal = Path(f"{project.store_path}-wal")
    script = DIES_AFTER_ACQUIRING.replace("os._exit(0)", "goal.cycle = os.kept = goal")
    done = subprocess.run(
        [sys.executable, "-c", script, GOAL_ID, project.registry], capture_output=True, check=True
    )
    assert (done.stderr, wal.exists()) == (b"", False)


def test_a_reader_that_outlasts_the_writer_of_a_sound_wal_empties_it(tmp_path):
    with Project(tmp_path) as project, project.open() as reader:
        project.acquire()
        reader.inspect("todo_work")
        project.goal.close()
        assert Path(f"{project.store_path}-wal").stat().st_size
    assert not Path(f"{project.store_path}-wal").exists()
