"""The shape of the code: which way imports run, who knows a provider, and what a renewal loads."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from loopx_sqlite import providers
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
    {"cli"},
    {"mcp"},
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
PROVIDER_PACKAGES = {"sqlite", "postgresql", "nokv", "file_provider"}
# What the manual gives to SQLite alone.
SQLITE_ONLY = re.compile(
    r"""loopx_sqlite\.(
        dba\.query\.(readonly|trace)      # db query, db shell, db trace
        | dba\.repair                     # db repair
        | testing | testing\.disk         # set_cell, FaultyDisk and the like
    )""",
    re.VERBOSE,
)
PART_OF_A_STORE_FILE_NAME = re.compile(
    r"\S*(\.sqlite|-wal|-shm|/store-identity|authority-store-\S*)"
)
# Each of these tells a kind of provider apart, without saying what is wanted of it.
KIND_TEST = re.compile(
    r"""isinstance\(.*(Provider|Maintenance|Store\b(?<!WitnessedStore)).*
    | cast\(.*(Provider|Maintenance).*
    | (get|has)attr\((\S+\.)?(store|provider|maintenance),.*
    | \S+\.is_(shared|local)
    | (target\.path|\S+\.store_path\(.*\))\ is\ (not\ )?None
    | \S+\ (==|!=)\ providers\.DEFAULT
    """,
    re.VERBOSE,
)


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


def provider_knowledge(path):
    """Where a file imports a provider, names one, tests its kind, or spells its file names."""
    for name in imports(path):
        if name.startswith(("loopx_sqlite", "file_")) and package_of(name) in PROVIDER_PACKAGES:
            yield f"imports {name}"
    for node in ast.walk(ast.parse(path.read_bytes())):
        if len(provider_names_in(ast.iter_child_nodes(node))) > 1:
            yield f"lists providers on line {node.lineno}"
        if named := provider_names_in(values_in(node)):
            yield f"names {min(named)} on line {node.lineno}"
        if isinstance(node, ast.expr) and KIND_TEST.fullmatch(source := ast.unparse(node)):
            yield f"asks {source} on line {node.lineno}"
        if any(map(PART_OF_A_STORE_FILE_NAME.fullmatch, texts_in([node]))):
            yield f"spells {node.value} on line {node.lineno}"


def values_in(node):
    """What a node compares or hands on. Not a dictionary's keys, since "file" is a common one."""
    if isinstance(node, ast.Compare | ast.MatchValue):
        return ast.walk(node)
    if isinstance(node, ast.keyword | ast.Assign):
        return [node.value]
    return node.values if isinstance(node, ast.Dict) else []


def provider_names_in(nodes):
    return set(texts_in(nodes)).intersection(providers.NAMES)


def texts_in(nodes):
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def test_only_the_providers_and_their_table_know_one_provider_from_another():
    found = [
        f"{module} {knowledge}"
        for path in SOURCES
        if package_of(module := module_name(path)) not in {*PROVIDER_PACKAGES, "providers"}
        and not SQLITE_ONLY.fullmatch(module)
        for knowledge in provider_knowledge(path)
    ]
    assert found == []


@pytest.mark.parametrize(
    "source",
    [
        "from file_provider.store import FileStore",
        "import loopx_sqlite.sqlite.store",
        "is_shared = store.provider == 'postgresql'",
        "options = {'provider': 'postgresql'}",
        "command('goal init', provider='postgresql')",
        "if providers.get(name).is_shared: pass",
        "if isinstance(provider, LocalProvider): pass",
        "if isinstance(target.store, SqliteStore): pass",
        "cast('LocalMaintenance[Any]', maintenance(name))",
        "getattr(self.store, 'turn', None)",
        "if target.path is None: pass",
        "if goal.authority.store_path() is not None: pass",
        "if store.provider == providers.DEFAULT: pass",
        "is_local = name in ('sqlite',)",
        "match name:\n case 'file': pass",
        "suffix = {'file': 1, 'sqlite': 2}[name]",
        "log = f'{path}-wal'",
    ],
)
def test_each_way_of_knowing_a_provider_is_noticed(tmp_path, source):
    (path := tmp_path / "module.py").write_text(source)
    assert list(provider_knowledge(path))


def test_the_table_of_providers_imports_none_of_them():
    names = imports(ROOT / "loopx_sqlite" / "providers.py")
    assert [name for name in names if package_of(name) in PROVIDER_PACKAGES] == []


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
    tools = {"loopx_sqlite.dba", "loopx_sqlite.testing", "loopx_sqlite.contract.maintenance"}
    assert loaded & {*heavy, other, *tools} == set()
