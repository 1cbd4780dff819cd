"""The working tree, installed from a wheel: an editable install starts more slowly."""

import shutil
import subprocess
import tempfile
import venv
from hashlib import sha256
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGES = ("file_provider", "loopx_sqlite", "sql")


def install(environment):
    """Returns the directory of its programs. Installs again only if a source file has changed."""
    programs, stamp = environment / "bin", environment / "installed-sources"
    found = [path for name in PACKAGES for path in sorted((ROOT / name).rglob("*"))]
    sources = {
        path.relative_to(ROOT): path.read_bytes()
        for path in [ROOT / "pyproject.toml", ROOT / "README.md", *found]
        if path.is_file() and path.suffix != ".pyc"
    }
    digest = sha256(repr(sources).encode()).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return programs
    if not stamp.exists():
        shutil.rmtree(environment, ignore_errors=True)
        venv.create(environment, with_pip=True)
    # Built from a copy, so that setuptools leaves nothing in the checkout and finds nothing stale.
    with tempfile.TemporaryDirectory() as copy:
        for name, content in sources.items():
            Path(copy, name).parent.mkdir(parents=True, exist_ok=True)
            Path(copy, name).write_bytes(content)
        pip = [programs / "pip", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", f"{copy}[postgresql]"], check=True)
    stamp.write_text(digest)
    return programs
