"""LoopX goes on with a Goal that was restored from what still proved."""

import os

from loopx_sqlite import testing
from tests.interop.sites import HOLDER, ok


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
