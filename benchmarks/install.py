"""What is timed, installed: a wheel of the working tree, the clients of its peers, and etcd."""

import shutil
import subprocess
import tempfile
import venv
from hashlib import sha256
from pathlib import Path

from tools.peer.loopx import PeerError

ROOT = Path(__file__).parent.parent
PACKAGES = ("file_provider", "loopx_sqlite", "sql")
ABSURD_VERSION = "0.5.1"
PEER_CLIENTS = ("aetcd==1.0.0", f"absurd-sdk=={ABSURD_VERSION}", f"absurdctl=={ABSURD_VERSION}")


def wheel(environment):
    """Returns the directory of its programs. An editable install would start more slowly."""
    programs, stamp = environment / "bin", environment / "installed-sources"
    found = [path for name in PACKAGES for path in sorted((ROOT / name).rglob("*"))]
    sources = {
        path.relative_to(ROOT): path.read_bytes()
        for path in [ROOT / "pyproject.toml", ROOT / "README.md", *found]
        if path.is_file() and path.suffix != ".pyc"
    }
    digest = sha256(repr((sources, PEER_CLIENTS)).encode()).hexdigest()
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
        subprocess.run([*pip, "install", f"{copy}[postgresql,mcp]", *PEER_CLIENTS], check=True)
    stamp.write_text(digest)
    return programs


def etcd(prefix):
    """Returns the server's path: the one on PATH, or else conda-forge's, installed at `prefix`."""
    program = Path(shutil.which("etcd") or prefix / "bin/etcd")
    if not program.exists():
        if not shutil.which("micromamba"):
            raise PeerError("Put either etcd or micromamba on PATH, then run this again.")
        options = ["--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge"]
        subprocess.run(["micromamba", "create", *options, "etcd"], check=True)
    return program
