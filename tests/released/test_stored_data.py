"""What a release stored opens, whole. Commit e570603 wrote e570603.tar.xz, with write_goals.py."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from loopx_sqlite import Error
from loopx_sqlite.goals.layout import Layout
from tests.dba.replace.support import follow_advice, ok, restore
from tests.support.goals import GOAL_ID, Clock, Project, refusal

WRITTEN_IN = "/srv/goals"


class Released(Project):
    """One Goal of the archive, in which agent-a holds todo_work."""

    def __init__(self, root, name):
        with tarfile.open(Path(__file__).with_name("e570603.tar.xz")) as archive:
            members = [each for each in archive if each.name.partition("/")[0] == name]
            archive.extractall(root, members, filter="data")
        self.directory = root / name
        self.registry = self.directory / ".loopx" / "registry.json"
        self.registry.write_text(self.registry.read_text().replace(WRITTEN_IN, str(root)))
        self.layout = Layout(self.directory / ".loopx" / "runtime", GOAL_ID)
        self.clock = Clock()
        self.goal = self.open()
        self.expected = json.loads((self.directory / "expected.json").read_text())

    def history(self):
        return [
            [entry.revision, entry.operation_id, entry.events, entry.receipts, state.digest]
            for entry, state in self.goal.authority.store().scan(0, 1000).transactions
        ]

    def has_every_todo(self):
        texts = {todo["todo_id"]: todo["text"] for todo in self.goal.todos()}
        return texts == self.expected["todos"]

    def carry_on(self):
        """Every Todo and lease is there, and the live lease excludes, renews and is released."""
        assert self.has_every_todo()
        assert [each.lease.as_json() for each in self.goal.leases()] == self.expected["leases"]
        with refusal("write_scope_conflict"):
            self.acquire("todo_other", owner="agent-b", write_scopes=["src/"], idempotency_key="b")
        version = self.goal.inspect("todo_work").lease.version
        assert self.renew(version).lease.version == version + 1
        self.release(version + 1)
        assert self.acquire(owner="agent-b", idempotency_key="b").lease.lease_epoch == 2

    def finish_as_advised(self, code):
        with pytest.raises(Error) as raised:
            self.goal.leases()
        assert raised.value.code == code
        return follow_advice(self, raised.value.message)["status"]


@pytest.mark.parametrize("provider", ["sqlite", "file", "postgresql"])
def test_a_store_has_every_commit_and_replays(tmp_path, request, provider):
    with Released(tmp_path, provider) as project:
        if provider == "postgresql":
            request.getfixturevalue("postgres_dsn")
            request.getfixturevalue("postgres_server").sql(
                (project.directory / "dump.sql").read_text()
            )
        assert project.history() == project.expected["history"]
        assert ok(project.call("db verify"))["faults"] == []
        health = project.goal.health()
        assert (health.provider, health.cursor, health.witness_cursor) == (provider, 75, 75)
        assert project.goal.describe()["keep_finished"] is None
        assert project.renew(1).status == "replayed"
        assert project.complete(1, "todo_done").status == "replayed"
        project.carry_on()


def test_its_witness_notices_the_loss_of_its_wal(tmp_path):
    with Released(tmp_path, "sqlite") as project:
        Path(f"{project.store_path}-wal").unlink()
        with refusal("store_rolled_back"):
            project.goal.leases()


def test_its_backup_is_restored(tmp_path):
    with Released(tmp_path, "sqlite") as project:
        shutil.rmtree(project.layout.root)
        restore(project, project.directory / "backup.sqlite")
        kept = [commit[1:] for commit in project.history()[:-1]]
        assert kept == [commit[1:] for commit in project.expected["history"]]


def test_a_goal_that_it_restored_issues_no_old_epoch(tmp_path):
    with Released(tmp_path, "restored") as project:
        assert project.has_every_todo()
        floor = project.goal.inspect("todo_work").epoch_floor
        assert project.acquire(idempotency_key="new").lease.lease_epoch > floor > 10**12


def test_lease_files_are_served_and_their_receipts_replay(tmp_path):
    with Released(tmp_path, "unpromoted") as project:
        assert project.renew(2).status == "replayed"
        project.carry_on()


def test_an_unfinished_promotion_is_finished_from_its_plan(tmp_path):
    with Released(tmp_path, "unfinished_promotion") as project:
        (project.directory / "STATE.md").unlink()
        assert project.finish_as_advised("promotion_unfinished") == "promoted"
        project.carry_on()


def test_an_unfinished_move_is_finished(tmp_path):
    with Released(tmp_path, "unfinished_move") as project:
        assert project.finish_as_advised("authority_replacement_unfinished") == "resumed"
        assert project.goal.describe()["provider"] == "file"
        kept = [commit[1:] for commit in project.history()]
        assert kept == [commit[1:] for commit in project.expected["history"]]
        project.carry_on()


def test_an_unfinished_restore_is_finished_once(tmp_path):
    with Released(tmp_path, "unfinished_restore") as project:
        assert project.finish_as_advised("authority_replacement_unfinished") == "resumed"
        assert (project.has_every_todo(), len(project.history())) == (True, 1)
        assert project.acquire(idempotency_key="new").lease.lease_epoch > 10**12
