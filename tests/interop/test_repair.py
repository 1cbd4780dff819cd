"""LoopX accepts what `db repair` leaves."""

import shutil
from pathlib import Path

from loopx_sqlite import testing
from loopx_sqlite.goals import witness
from loopx_sqlite.sqlite.backup import copy_store, discard_database
from tests.damage.specimen import damage_named
from tests.interop.sites import ok, refused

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


def test_loopx_accepts_a_store_that_gave_up_commits_and_repeats_none(new_site, tmp_path):
    site = new_site("sqlite")
    path = site.layout.store_path("sqlite")
    lease = f"--todo-id {next(iter(site.todos.values()))} {HOLDER}"
    assert site.loopx(f"task-lease acquire {lease}").status == 0
    renew, acquired = f"task-lease renew {lease}", site.head().cursor
    for version in range(1, 69 - acquired):
        assert site.ours(renew, "--expected-version", version).status == 0
    copy_store(path, backup := f"{tmp_path}/backup.sqlite")
    witnesses = {name: Path(name).read_bytes() for name in witness.all_of(site.layout)}

    for names in [
        "commits@1:deleted",
        "commits.delta@33:garbled",
        "commits@65:deleted",
        "commits@68:deleted",
        "commits@33:deleted commits:root_page_zeroed",  # This one gets a new layout too.
        "commits.events@68:null",
    ]:
        discard_database(path)
        shutil.copy(backup, path)
        for note, text in witnesses.items():
            Path(note).write_bytes(text)
        for name in names.split():
            damage_named(backup, name).apply(path)

        assert ok(site.ours("db repair --accept-loss --execute"))["loss"], names
        assert site.audit() == 69, names

    refused(site.loopx(renew, "--expected-version", 68 - acquired))
    assert (
        ok(site.loopx(renew, "--expected-version", 67 - acquired))["lease"]["version"]
        == 68 - acquired
    )
    assert site.audit() == 69
    ok(site.loopx(renew, "--expected-version", 69 - acquired))
    ok(site.loopx("todo list"))
    assert site.audit() == 70


def test_a_store_that_loopx_made_gets_its_whole_first_page_back(new_site):
    site = new_site("sqlite")
    newest = site.audit()
    testing.overwrite(site.layout.store_path("sqlite"), 0, bytes(4096))

    assert ok(site.ours("db repair --execute"))["faults"][0]["fault"] == "schema_damaged"

    assert site.audit() == newest
