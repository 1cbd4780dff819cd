"""The shape of the code: which way imports run, and what a renewal has to load."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from tests.support.goals import Project

ROOT = Path(__file__).parent.parent
SOURCES = sorted(
    path
    for package in ("loopx_sqlite", "file_provider")
    for path in (ROOT / package).rglob("*.py")
    if path.parent != ROOT / "loopx_sqlite" or not path.name.startswith("_")
)
# A package may import itself and those on the lines below it, but not one beside it.
LAYERS = [
    {"cli", "mcp"},
    {"goal"},
    {"dba", "supervision"},
    {"testing", "holding"},
    {"client"},
    {"unpromoted"},
    {"promoted"},
    {"results"},
    {"responses"},
    {"goals"},
    {"providers"},
    {"sqlite", "postgresql", "nokv", "file_provider", "leases"},
    {"contract"},
]
HEIGHT = {package: -depth for depth, layer in enumerate(LAYERS) for package in layer}


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def package_of(module):
    return module.removeprefix("loopx_sqlite.").partition(".")[0]


def imports(path):
    """Every name imported anywhere in the file, lazy imports included."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way_between_packages():
    upward = [
        f"{module_name(path)} imports {name}"
        for path in SOURCES
        for name in imports(path)
        if name.startswith(("loopx_sqlite", "file_provider"))
        and package_of(name) != (own := package_of(module_name(path)))
        and HEIGHT.get(package_of(name), 1) >= HEIGHT[own]
    ]
    assert upward == []


def test_no_modules_import_each_other_in_a_circle():
    modules = {module_name(path): path for path in SOURCES}
    graph = {
        module: {
            name if name in modules else name.rpartition(".")[0] for name in imports(path)
        }.intersection(modules)
        for module, path in modules.items()
    }
    assert set(TopologicalSorter(graph).static_order()) == set(modules)


def test_nothing_uses_the_standard_sqlite3_module():
    # A second copy of SQLite in one process drops the first one's file locks.
    everything = [*SOURCES, *ROOT.glob("tests/**/*.py"), *ROOT.glob("benchmarks/**/*.py")]
    users = [path for path in everything if "sqlite3" in map(package_of, imports(path))]
    assert users == []


def test_no_sql_statement_is_written_in_python():
    statement = re.compile(r"^\s*(SELECT .*FROM|INSERT INTO|UPDATE \S+ SET|DELETE FROM|CREATE )")
    found = [
        f"{module_name(path)}: {node.value}"
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant)
        and isinstance(node.value, str)
        and statement.match(node.value)
    ]
    assert found == []


@pytest.mark.parametrize(
    ("provider", "other"), [("sqlite", "file_provider"), ("file", "apsw")], ids=["sqlite", "file"]
)
def test_the_renewal_command_loads_nothing_heavy(tmp_path, provider, other):
    with Project(tmp_path, provider, real_time=True) as project:
        project.acquire()
        flags = "--todo-id todo_work --owner agent-a --idempotency-key execution-a"
        arguments = project.arguments(f"task-lease renew {flags} --expected-version 1")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "loopx_sqlite", *map(str, arguments)],
        capture_output=True,
        text=True,
        check=True,
    )

    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "loopx_sqlite.leases.rules" in loaded
    heavy = {"sqlglot", "psycopg", "apsw.ext", "importlib.resources", "subprocess", "logging"}
    assert loaded & {*heavy, other, "loopx_sqlite.dba", "loopx_sqlite.testing"} == set()
