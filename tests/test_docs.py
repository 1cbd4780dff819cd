"""The manual is true: its examples run, its links lead somewhere, and it leaves no command out."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from loopx_sqlite.cli.app import cli
from tests.support.cli import call, spawn

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def commands(group=cli, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name))


COMMANDS = list(commands())


def script_of(page):
    """The page's blocks as one script, so that variables and the directory carry over."""
    return "\n".join(
        code if language == "sh" else f"python -c {shlex.quote(code)}"
        for language, code in BLOCK.findall(page.read_text())
    )


@pytest.mark.parametrize("page", [p for p in PAGES if script_of(p)], ids=lambda page: page.name)
def test_every_example_on_the_page_runs(page, tmp_path, request):
    script = script_of(page)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    if "--provider postgresql" in script or "--to postgresql" in script:
        environment["LOOPX_POSTGRES_DSN"] = request.getfixturevalue("postgres_dsn")

    done = subprocess.run(
        ["bash", "-ex", "-o", "pipefail", "-c", script],
        cwd=tmp_path,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )

    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_command_page_names_every_command():
    manual = (ROOT / "docs/commands.md").read_text()
    assert [command for command in COMMANDS if command not in manual] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_whose_options_exist(command):
    text = call(*command.split(), "--help").stdout
    example = text.partition("Example")[2].partition("Options:")[0]

    assert f"loopx-sqlite {command}" in example
    own_options = re.findall(r"--[a-z][a-z-]+", example.partition(" -- ")[0])
    assert set(own_options) <= set(re.findall(r"--[a-z][a-z-]+", text.partition("Options:")[2]))


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("task-l", "task-lease"),
        ("task-lease ren", "renew"),
        ("task-lease renew --ttl", "--ttl-seconds"),
    ],
)
def test_the_shell_completes_commands_and_options(typed, offered):
    words = f"loopx-sqlite {typed}"
    environment = {
        "_LOOPX_SQLITE_COMPLETE": "bash_complete",
        "COMP_WORDS": words,
        "COMP_CWORD": str(words.count(" ")),
    }
    assert spawn(env=environment).stdout.split() == [f"plain,{offered}"]
