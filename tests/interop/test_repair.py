"""LoopX accepts what `db repair` leaves."""

import shutil

from loopx_sqlite import testing
from loopx_sqlite.sqlite.backup import copy_store, discard_database

HOLDER = "--owner agent-a --idempotency-key execution-a"
BEYOND_REPAIR = {
    "file:emptied",
    "history:deleted",
    "history:rolled_back",
}


def test_loopx_proves_and_extends_every_store_that_was_repaired(new_site, tmp_path):
    site = new_site("sqlite")
    path, lease = (
        site.layout.store_path("sqlite"),
        f"--todo-id {next(iter(site.todos.values()))} {HOLDER}",
    )
    assert site.loopx(f"task-lease acquire {lease}").status == 0
    version = 1
    while site.head().cursor < 68:
        assert site.ours(f"task-lease renew {lease} --expected-version {version}").status == 0
        version += 1
    copy_store(path, backup := f"{tmp_path}/backup.sqlite")
    rows = testing.snapshot(backup)

    for damage in testing.damages(backup):
        if damage.name in BEYOND_REPAIR or damage.seen_by == "nothing":
            continue
        discard_database(path)
        shutil.copy(backup, path)
        damage.apply(path)
        result = site.ours("db repair --execute")
        if result.status:
            result = site.ours("db repair --execute", "--from", backup)

        assert result.json.get("executed"), (damage.name, result.stdout)
        after = testing.snapshot(path)
        changed = {name for name in rows if after[name] != rows[name]}
        assert changed <= {f"commits.{damage.column}"} & {"commits.delta"}, damage.name
        assert site.audit() == 68, damage.name

    assert site.loopx(f"task-lease renew {lease} --expected-version {version}").status == 0
    assert site.audit() == 69
