"""The package as users get it: installed outside the checkout, with only what it declares."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.packaging

ROOT = Path(__file__).parent.parent
# Taken before HOME is replaced, so that pip keeps its configuration.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, cwd, **env):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=ENVIRONMENT | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """The working tree without what git ignores, so that no stale build product can help."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / "source" / name)
    return tmp_path / "source"


def wheel_from_sdist(source):
    run(
        sys.executable, "-m", "build", "--outdir", source.parent / "dist", source, cwd=source.parent
    )
    return next(source.parent.glob("dist/*.whl"))


def git_url(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in ("init", "add .", "commit --no-gpg-sign --no-verify --message test"):
        run("git", *identity, *words.split(), cwd=source)
    return f"git+{source.as_uri()}"


def shipped_files(directory):
    found = (path for path in directory.rglob("*") if path.is_file())
    return {
        str(path.relative_to(directory)) for path in found if path.suffix not in (".pyc", ".md")
    }


@pytest.mark.parametrize("requirement", [wheel_from_sdist, git_url])
def test_an_install_holds_every_file_and_runs_the_quickstart(requirement, source, tmp_path):
    venv.create(tmp_path / "venv", with_pip=True)
    programs = tmp_path / "venv" / "bin"

    run(programs / "pip", "install", requirement(source), cwd=tmp_path)

    installed = next(tmp_path.glob("venv/lib/*/site-packages"))
    sql = {f"sql/{name}" for name in shipped_files(source / "sql")}
    assert shipped_files(installed / "loopx_sqlite") == shipped_files(source / "loopx_sqlite") | sql
    assert shipped_files(installed / "file_provider") == shipped_files(source / "file_provider")
    shutil.rmtree(source)
    path = f"{programs}{os.pathsep}{os.defpath}"
    output = run(ROOT / "examples" / "quickstart.sh", cwd=tmp_path, PATH=path)
    assert "Every outcome was as described" in output
