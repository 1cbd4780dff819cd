"""The SDK's own answers. With NOKV_LIVE set, these hold the stand-in to a real server."""

import os
import sys

import pytest

from tests.support.stores import on_nokv

pytestmark = on_nokv
PATH = "metadata/value.json"


def new_ids():
    return {"operation_id": os.urandom(16).hex(), "artifact_revision_id": os.urandom(16).hex()}


@pytest.fixture
def publish(site):
    def send(body, generation=None, workbench=site.server.workbench, **options):
        options = new_ids() | options
        client = site.server.client
        return client.publish_bytes(
            workbench, PATH, body, expected_generation=generation, **options
        )

    return send


def test_generations_count_from_one_and_answers_echo_the_request(site, publish):
    workbench, ids = site.server.workbench, new_ids()
    where = {"workbench": workbench, "path": PATH, "generation": 2}

    assert publish(b"1")["generation"] == 1
    assert publish(b"2", 1, **ids).items() >= (where | ids).items()

    answer = site.server.client.read(workbench, PATH)
    incarnation = {"workspace_incarnation_id": site.server.identity[-32:]}
    assert answer["bytes"] == b"2"
    assert answer["metadata"].items() >= (where | incarnation).items()


def test_each_refusal_has_its_type_and_writes_nothing(site, publish):
    def raised(call, *arguments, **options):
        with pytest.raises((OSError, RuntimeError)) as caught:
            call(*arguments, **options)
        return caught.type

    client, workbench = site.server.client, site.server.workbench
    assert raised(client.read, workbench, PATH) is FileNotFoundError
    assert raised(client.read, "absent", PATH) is FileNotFoundError
    assert raised(publish, b"x", workbench="absent") is FileNotFoundError
    assert raised(publish, b"x", 1) is FileNotFoundError
    publish(b"1")
    assert raised(publish, b"x") is FileExistsError
    assert raised(publish, b"x", 2) is RuntimeError
    assert raised(client.create_workspace, workbench) is RuntimeError
    mismatch = sys.modules["nokv"].WorkspaceIncarnationMismatch
    assert raised(publish, b"x", 1, expected_workspace_incarnation_id="0" * 32) is mismatch
    assert site.server.stored(PATH) == (b"1", 1)


def test_the_ids_of_a_refused_write_serve_that_write_again_and_no_other(publish):
    ids = new_ids()
    with pytest.raises(FileNotFoundError):
        publish(b"2", 1, **ids)
    publish(b"1")

    with pytest.raises(RuntimeError):
        publish(b"other", 1, **ids)
    assert publish(b"2", 1, **ids)["generation"] == 2


def test_the_ids_of_a_success_replay_it_only_until_it_is_replaced(site, publish):
    ids = new_ids()
    assert publish(b"1", **ids)["generation"] == publish(b"1", **ids)["generation"] == 1
    publish(b"2", 1)

    for body, generation in (b"1", None), (b"3", 2):
        with pytest.raises(RuntimeError):
            publish(body, generation, **ids)
    assert site.server.stored(PATH) == (b"2", 2)


def test_workbenches_are_listed_in_pages_whose_cursors_last_until_any_write(site, publish):
    client = site.server.client
    client.create_workspace(f"{site.server.workbench}-2")

    first = client.find_workspaces(cursor=None, limit=1)
    second = client.find_workspaces(cursor=first["next_cursor"], limit=1)

    assert isinstance(first["next_cursor"], bytes)
    assert len(first["workspaces"]) == len(second["workspaces"]) == 1
    assert first["workspaces"] != second["workspaces"]
    publish(b"1")
    with pytest.raises(RuntimeError):
        client.find_workspaces(cursor=first["next_cursor"], limit=1)
