"""A program that follows a release's manual keeps working. The manual comes from git's history."""

import subprocess

import pytest

from tests import test_docs

RELEASE = "e570603"
PAGES = [
    "README.md",
    "docs/backup.md",
    "docs/commands.md",
    "docs/corruption-testing.md",
    "docs/dba.md",
    "docs/providers.md",
    "docs/python-api.md",
    "docs/replay.md",
    "docs/run.md",
    "docs/sql.md",
    "docs/unpromoted.md",
]


@pytest.mark.system
@pytest.mark.parametrize("page", PAGES)
def test_every_example_of_the_release_runs(page, tmp_path, request):
    show = ["git", "-C", test_docs.ROOT, "show", f"{RELEASE}:{page}"]
    (old := tmp_path / "page.md").write_bytes(subprocess.check_output(show))
    (directory := tmp_path / "project").mkdir()
    assert test_docs.script_of(old)

    test_docs.test_every_example_on_the_page_runs(old, directory, request)
