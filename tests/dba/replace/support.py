"""What the tests of backup, restore and move share."""

import shlex
from contextlib import closing
from pathlib import Path

from loopx_sqlite.goals.authority import Authority
from tests.support import cli

PROVIDERS = ("sqlite", "file", "postgresql")


def ok(result):
    assert result.status == 0, result.stdout
    return result.json


def refused(result):
    assert result.status == 1, result.stdout
    return result.json["error_code"]


def move(project, provider, *more):
    return ok(project.call("goal move", "--to", provider, "--execute", *more))


def restore(project, source, *more):
    return ok(project.call("db restore", "--from", source, "--execute", *more))


def back_up(project, name="backup"):
    return Path(ok(project.call("db backup", "--to", project.directory / name))["backup"])


def follow_advice(project, message, containing=""):
    """Run the first command in a refusal that has this text. If that is a plan, carry it out."""
    commands = (line for line in message.split("\n") if line.startswith("  loopx-sqlite "))
    words = shlex.split(next(line for line in commands if containing in line))[1:]
    call = ["--registry", project.registry, "--format", "json", *words]
    done = ok(cli.call(*call))
    return ok(cli.call(*call, "--execute")) if done.get("status") == "planned" else done


def history(project):
    """Every commit, without the revisions, which name the store."""
    with closing(Authority(project.layout)) as authority:
        return history_of(authority.store())


def history_of(store):
    assert list(store.audit()) == []
    page = store.scan(0, 100_000)
    return [(entry._replace(revision=""), state.text) for entry, state in page.transactions]


def contents(directory):
    """Only for stores that are closed."""
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}
