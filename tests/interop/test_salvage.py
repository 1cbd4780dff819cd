"""LoopX goes on with a Goal that was restored from what still proved."""

import os

from loopx_sqlite import testing
from loopx_sqlite.dba.replace import restore_commit
from tests.interop.sites import HOLDER, ok, refused


def test_loopx_proves_and_extends_a_history_with_gaps(new_site):
    site = new_site("sqlite")
    path, todo = site.layout.store_path("sqlite"), ("--todo-id", site.todos["work"])
    ok(site.loopx("task-lease acquire", *todo, *HOLDER))
    for version in range(1, 30):
        ok(site.ours("task-lease renew", *todo, *HOLDER, "--expected-version", version))
    testing.set_cell(path, "commits", "receipts", "[]", 10)
    testing.truncate(path, os.path.getsize(path) - 8192)

    done = ok(site.ours("db restore --from current --execute"))

    assert done["cursors_left_behind"][0] == "10"
    holder = (*todo, "--owner", "agent-a", "--idempotency-key", "new")
    assert ok(site.loopx("task-lease acquire", *holder))["lease"]["lease_epoch"] > 10**12
    assert site.audit() == int(done["cursor"]) + 1


def test_loopx_issues_no_epoch_again_after_the_brief_records_of_a_large_state(site, monkeypatch):
    monkeypatch.setattr(restore_commit, "_COMFORTABLE_BYTES", 0)
    held = ("--todo-id", site.todos["work"])
    ok(site.loopx("task-lease acquire", *held, *HOLDER))
    ok(site.ours("todo add --todo-id todo_never_leased --text Later"))

    assert ok(site.ours("db restore --from current --execute"))["todos_without_lease_record"] == 0

    assert not any("expires_at" in lease for lease in site.head().projection.member("leases"))
    ok(site.loopx("todo list"))
    assert refused(site.loopx("task-lease acquire", *held, *HOLDER)) == "idempotency_key_reuse"
    for todo in held, ("--todo-id", "todo_never_leased"):
        assert ok(site.loopx("task-lease inspect", *todo))["active"] is False
        holder = (*todo, "--owner", "agent-a", "--idempotency-key", "new")
        assert ok(site.loopx("task-lease acquire", *holder))["lease"]["lease_epoch"] > 10**12
    site.audit()
