"""Reaching a store: the SDK, the environment, the workbench, and that no Goal can select it."""

import json
import sys

import pytest

from loopx_sqlite import Goal, InvalidInput
from loopx_sqlite.contract.errors import StoreUnavailable, StoreUnsupported
from loopx_sqlite.nokv.store import NoKVStore
from tests.nokv.servers import SECRET
from tests.nokv.stand_in import nokv as stand_in
from tests.support.cli import call
from tests.support.goals import Project
from tests.support.stores import GOAL, on_nokv


def refusal(site):
    done = call("store", "head", *site.arguments)
    assert done.status == 1
    assert SECRET not in done.stdout + done.stderr
    return f"{done.json['reason_code']}: {done.json['reason']}"


def test_without_the_sdk_the_refusal_says_what_to_install(faulty, monkeypatch):
    monkeypatch.setitem(sys.modules, "nokv", None)

    assert refusal(faulty).startswith("nokv_sdk_missing")
    assert "0.11.1" in refusal(faulty)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda patch: patch.delattr(stand_in, "WorkspaceIncarnationMismatch"),
        lambda patch: patch.setattr(stand_in.Client, "publish_bytes", lambda *a, **options: None),
        lambda patch: patch.setattr(stand_in, "API_VERSION", 2),
        lambda patch: patch.delattr(stand_in.Client, "publish_bytes"),
        lambda patch: patch.setattr(stand_in.Client, "publish_bytes", max),
    ],
    ids=["no exception", "no parameter", "another API", "no method", "no signature"],
)
def test_an_sdk_without_the_fence_is_refused_by_the_command_and_the_class(
    faulty, monkeypatch, spoil
):
    spoil(monkeypatch)

    assert refusal(faulty).startswith("nokv_sdk_capability_mismatch")
    with pytest.raises(StoreUnsupported, match=r"Install .* 0\.11\.1"):
        faulty.open()


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("ROOT_ID", " ", "lacks LOOPX_NOKV_ROOT_ID"),
        ("ROOT_ID", SECRET, "ROOT_ID is not 32 hex digits"),
        ("S3_SECRET_ACCESS_KEY", "", "lacks LOOPX_NOKV_S3_SECRET_ACCESS_KEY"),
        ("ETCD_ENDPOINTS", ",", "refused the LOOPX_NOKV_ETCD_"),
        ("ETCD_ENDPOINTS", f"/no/such/{SECRET}", "nokv_open_unavailable"),
        ("WORKBENCH", f"{SECRET}/", "invalid_config: the workbench's name"),
        ("WORKBENCH", "absent", "has no workbench absent"),
    ],
)
def test_a_bad_setting_is_named(faulty, monkeypatch, name, value, said):
    monkeypatch.setenv(f"LOOPX_NOKV_{name}", value)

    assert said in refusal(faulty)


def test_an_sdk_that_fails_to_load_is_refused_as_missing(faulty, monkeypatch, tmp_path):
    (tmp_path / "nokv.py").write_text(f"raise RuntimeError({SECRET!r})")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "nokv")

    assert refusal(faulty).startswith("nokv_sdk_missing")


@pytest.mark.parametrize(
    ("owner", "call_name", "code"),
    [
        (stand_in.RoutingConfig, "etcd", "invalid_config"),
        (stand_in.ObjectStoreConfig, "s3", "invalid_config"),
        (stand_in.Client, "__init__", "nokv_open_unavailable"),
        (stand_in.Client, "find_workspaces", "nokv_identity_unavailable"),
        (stand_in.Client, "read", "nokv_read_unavailable"),
    ],
)
def test_an_sdk_error_of_any_type_keeps_its_text_to_itself(
    faulty, monkeypatch, owner, call_name, code
):
    def fail(*arguments, **options):
        raise Exception(SECRET)

    monkeypatch.setattr(owner, call_name, fail)

    assert refusal(faulty).startswith(code)


def test_settings_from_a_file_with_crlf_line_ends_work(faulty, monkeypatch):
    for name, value in faulty.environment.items():
        monkeypatch.setenv(name, f"{value}\r")

    assert call("store", "head", *faulty.arguments).json == {"status": "missing"}


def test_a_store_connects_when_first_used_and_again_after_a_failure(faulty):
    attempts = []

    def connect():
        attempts.append(1)
        if len(attempts) == 1:
            raise StoreUnavailable("nokv_open_unavailable", "not yet")
        return faulty.server.client

    store = NoKVStore(connect, GOAL, workbench="wb")
    assert attempts == []
    with pytest.raises(StoreUnavailable):
        store.head()
    assert (store.head(), store.head(), len(attempts)) == (None, None, 2)


def test_a_workbench_is_found_on_a_later_page_even_if_others_write_meanwhile(faulty):
    with faulty.server.state() as state:
        for number in range(300):
            stand_in.new_incarnation(state, f"a{number}")
            stand_in.new_incarnation(state, f"z{number}")

    faulty.server.inject(*["find:then_written", "find:sound"] * 4)
    assert faulty.open().identity() == faulty.server.identity

    faulty.server.inject(*["find:then_written", "find:sound"] * 5)
    with pytest.raises(StoreUnavailable, match="nokv_identity_unavailable"):
        faulty.open().identity()


@on_nokv
def test_the_identity_is_the_workbenchs_and_creating_writes_nothing(site):
    assert site.open().create() == site.open("other").identity() == site.server.identity
    assert site.durable() is None


def test_no_goal_can_be_made_on_nokv(tmp_path):
    with pytest.raises(InvalidInput, match="16 MiB"):
        Goal.create(GOAL, tmp_path / "registry.json", provider="nokv", agents=["agent-a"])

    assert list(tmp_path.iterdir()) == []


def test_no_goal_can_move_to_nokv_or_name_it_in_its_selector(tmp_path):
    with Project(tmp_path) as project:
        before = project.head()

        moved = project.call("goal move", "--to", "nokv")

        assert moved.status != 0
        assert "16 MiB" in moved.stdout + moved.stderr
        assert project.head() == before

        (selector,) = [
            path
            for path in project.root.rglob("*.json")
            if json.loads(path.read_bytes()).get("provider") == "sqlite"
        ]
        selector.write_text(selector.read_text().replace("sqlite", "nokv"))
        assert "local_authority_selector_invalid" in project.call("task-lease list").stdout
