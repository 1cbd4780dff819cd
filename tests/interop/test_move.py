"""LoopX goes on with a Goal that we moved or restored, and has no store while we switch."""

import pytest

from loopx_sqlite.goals import selector
from tests.dba.replace.support import history
from tests.interop.sites import HOLDER, ok, refused
from tests.support.postgres import postgres_dsn, postgres_server  # noqa: F401


def lease_call(run, action, todo_id, *more):
    return run(f"task-lease {action}", "--todo-id", todo_id, *HOLDER, *more)


def renew(run, todo_id, version):
    return lease_call(run, "renew", todo_id, "--expected-version", version)


@pytest.mark.usefixtures("postgres_dsn")
def test_loopx_renews_and_replays_after_a_round_trip(new_site):
    site = new_site("sqlite")
    todo_id = site.todos["work"]
    ok(lease_call(site.loopx, "acquire", todo_id))
    first = ok(renew(site.loopx, todo_id, 1))["lease"]
    before = history(site)
    for provider in ("file", "postgresql", "sqlite"):
        ok(site.ours("goal move", "--to", provider, "--execute"))
        assert history(site) == before
        replay = renew(site.loopx, todo_id, 1)
        if provider == "postgresql":
            assert refused(replay) == "local_authority_provider_unavailable"
        else:
            assert (ok(replay)["status"], replay.json["lease"]) == ("replayed", first)
    assert ok(renew(site.loopx, todo_id, 2))["lease"]["version"] == 3
    assert site.audit() == len(before) + 1


def test_loopx_renews_on_the_other_local_provider(site):
    todo_id = site.todos["work"]
    ok(lease_call(site.loopx, "acquire", todo_id))
    site.provider = "file" if site.provider == "sqlite" else "sqlite"
    ok(site.ours("goal move", "--to", site.provider, "--execute"))
    assert ok(renew(site.loopx, todo_id, 1))["source_authority"] == f"{site.provider}_v0"
    site.audit()


@pytest.mark.parametrize("options", [(), ("--head-only",)])
def test_loopx_finds_no_live_lease_on_a_restored_goal_and_goes_on(site, options):
    held, unleased = site.todos["work"], site.todos["other"]
    ok(lease_call(site.loopx, "acquire", held))
    ok(site.ours("db backup", "--to", site.directory / "backup"))
    ok(renew(site.loopx, held, 1))
    ok(site.ours("db restore", "--from", site.directory / "backup", "--execute", *options))

    assert ok(site.loopx("task-lease inspect", "--todo-id", held))["active"] is False
    assert refused(lease_call(site.loopx, "acquire", held)) == "idempotency_key_reuse"
    assert refused(renew(site.loopx, held, 1)) == "lease_not_active"
    for todo_id in (held, unleased):
        holder = ("--todo-id", todo_id, "--owner", "agent-a", "--idempotency-key", "new")
        lease = ok(site.loopx("task-lease acquire", *holder))["lease"]
        assert lease["lease_epoch"] > 10**12
        ok(site.loopx("task-lease renew", *holder, "--expected-version", lease["version"]))
    ok(site.loopx("todo add", "--role", "agent", "--text", "After the restore"))
    ok(site.ours("todo add", "--todo-id", "todo_later", "--text", "LoopX has kept the floor"))
    assert ok(lease_call(site.ours, "acquire", "todo_later"))["lease"]["lease_epoch"] > 10**12
    site.audit()


def test_loopx_refuses_a_goal_whose_switch_was_cut_short(site, monkeypatch):
    todo_id = site.todos["work"]
    ok(lease_call(site.loopx, "acquire", todo_id))
    command = ("goal move", "--to", "file" if site.provider == "sqlite" else "sqlite", "--execute")

    def disk_fails(*_):
        raise OSError("the disk has failed")

    with monkeypatch.context() as patch:
        patch.setattr(selector, "write", disk_fails)
        assert refused(site.ours(*command)) == "authority_replacement_unfinished"
    for result in (
        renew(site.loopx, todo_id, 1),
        site.loopx("task-lease inspect", "--todo-id", todo_id),
    ):
        assert refused(result) == "local_authority_selector_invalid"
    assert site.loopx("todo add", "--role", "agent", "--text", "Too early").status != 0
    assert ok(site.ours(*command))["status"] == "resumed"
    ok(renew(site.loopx, todo_id, 1))
