"""A real Goal in a directory, with a clock that tests set."""

from contextlib import closing, contextmanager
from uuid import uuid4

import pytest

from loopx_sqlite import Error, Goal
from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.store import Applied, Commit
from loopx_sqlite.goals.authority import Authority
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.leases import read_model
from tests.support import cli, postgres

GOAL_ID = "example-goal"
AGENTS = ("agent-a", "agent-b", "agent-c")
PROVIDERS = ("sqlite", "file")
START = 1_893_456_000  # 2030-01-01T00:00:00Z


class Clock:
    def __init__(self, now=START):
        self.now = now

    def __call__(self):
        return self.now


class Project:
    """`goal` is open on `clock`. Commands, and `real_time=True`, use the host's clock instead.

    The lease helpers default to agent-a with the key execution-a on todo_work, for 600 s.
    """

    def __init__(
        self,
        directory,
        provider="sqlite",
        *,
        todos=("todo_work", "todo_other"),
        agents=AGENTS,
        real_time=False,
    ):
        self.directory = directory
        self.provider = provider
        self.registry = directory / ".loopx" / "registry.json"
        self.root = directory / ".loopx" / "runtime"
        self.layout = Layout(self.root, GOAL_ID)
        self.clock = None if real_time else Clock()
        self.goal = Goal.create(
            GOAL_ID, self.registry, clock=self.clock, provider=provider, agents=agents
        )
        for todo_id in todos:
            self.goal.add_todo(f"Do {todo_id}", todo_id=todo_id)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.goal.close()

    @property
    def store_path(self):
        return self.goal.authority.store_path()

    def open(self):
        """Another `Goal` on the same files and clock."""
        return Goal.open(GOAL_ID, self.registry, clock=self.clock)

    def acquire(self, todo_id="todo_work", **options):
        return self.goal.acquire(todo_id, **_HOLDER | {"ttl_seconds": 600} | options)

    def renew(self, version, todo_id="todo_work", **options):
        defaults = _HOLDER | {"expected_version": version, "ttl_seconds": 600}
        return self.goal.renew(todo_id, **defaults | options)

    def transfer(self, version, todo_id="todo_work", **options):
        heir = {"new_owner": "agent-b", "new_idempotency_key": "execution-b"}
        defaults = _HOLDER | heir | {"expected_version": version}
        return self.goal.transfer(todo_id, **defaults | options)

    def release(self, version, todo_id="todo_work", **options):
        return self.goal.release(todo_id, **_HOLDER | {"expected_version": version} | options)

    def complete(self, version, todo_id="todo_work", **options):
        return self.goal.complete_todo(todo_id, **_HOLDER | {"expected_version": version} | options)

    def arguments(self, words, *more, output="json"):
        """For `cli.call` or `cli.spawn`: `arguments("task-lease list")` on this Goal."""
        options = ["--registry", self.registry, "--format", output]
        return [*options, *words.split(), "--goal-id", GOAL_ID, *more]

    def call(self, words, *more, output="json"):
        return cli.call(*self.arguments(words, *more, output=output))

    def head(self):
        """Read afresh, without the witness."""
        with closing(Authority(self.layout)) as authority:
            return authority.raw_store().head()

    @contextmanager
    def refuses(self, code):
        """The block raises this reason code and commits nothing."""
        before = self.head()
        with refusal(code) as raised:
            yield raised
        assert self.head() == before

    def edit(self, change):
        """Commit whatever `change(projection)` leaves, as another tool might."""
        with closing(Authority(self.layout)) as authority:
            store = authority.raw_store()
            head = store.head()
            value = head.projection.value()
            change(value)
            todos, model = value["todos"], value["todo_read_model"]
            if canonical.encode(todos) != head.projection.member_text("todos"):
                model |= read_model.summary(
                    model["schema_version"], len(todos), canonical.encode(todos)
                )
            request = Commit(
                expected_revision=head.revision, operation_id=f"edit:{uuid4()}", projection=value
            )
            assert isinstance(store.commit(request), Applied)

    def edit_todo(self, todo_id="todo_work", /, **fields):
        self.edit(lambda value: _record(value["todos"], todo_id).update(fields))

    def edit_lease(self, todo_id="todo_work", /, **fields):
        self.edit(lambda value: _record(value["leases"], todo_id).update(fields))


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as made:
        yield made


@pytest.fixture(params=PROVIDERS)
def any_project(request, tmp_path):
    with Project(tmp_path, request.param) as made:
        yield made


@pytest.fixture(params=(*PROVIDERS, "postgresql"))
def every_project(request, tmp_path, monkeypatch):
    """On each provider that a Goal can have, with no Todos."""
    if request.param == "postgresql":
        monkeypatch.setenv("LOOPX_POSTGRES_DSN", postgres.empty_server().dsn)
    with Project(tmp_path, request.param, todos=()) as made:
        yield made


@contextmanager
def refusal(code):
    with pytest.raises(Error) as raised:
        yield raised
    assert raised.value.code == code, raised.value


_HOLDER = {"owner": "agent-a", "idempotency_key": "execution-a"}


def _record(records, todo_id):
    return next(record for record in records if record["todo_id"] == todo_id)
