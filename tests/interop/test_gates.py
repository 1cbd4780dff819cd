"""Gates that real LoopX put up hold back the same work in both tools."""

import json
from itertools import count

import pytest

from loopx_sqlite.contract import canonical
from tests.interop.sites import ok

_numbers = count()


@pytest.fixture
def site(new_site):
    return new_site("sqlite")


def verdict(site, todo="work", owner="agent-a"):
    """The reason code that both tools give an acquire, or None if both grant it."""
    codes = []
    for tool in (site.loopx, site.ours):
        holder = ("--todo-id", site.todos[todo], "--owner", owner)
        holder += ("--idempotency-key", f"execution-{next(_numbers)}")
        answer = tool("task-lease acquire", *holder).json
        codes.append(answer.get("error_code"))
        if answer["ok"]:
            version = answer["lease"]["version"]
            ok(site.ours("task-lease release", *holder, "--expected-version", version))
    assert codes[0] == codes[1]
    return codes[0]


def govern(site, action, document=None, *more):
    if document:
        path = site.directory / "document.json"
        path.write_text(json.dumps(document))
        more += ("--document", path)
    basis = ("--expected-provider-revision", site.head().revision)
    more += ("--operation-id", f"govern-{next(_numbers)}")
    return ok(site.loopx(f"goal-acceptance {action} --execute", *basis, *more))


def require_acceptance(site, scope):
    criterion = {"id": "passes", "description": "It passes", "validation_argv": ["true"]}
    binding = {"todo_id": site.todos["work"], "criterion_ids": ["passes"]}
    document = {"objective": "Ship it", "non_goals": [], "scope": scope}
    govern(site, "configure", document | {"criteria": [criterion], "bindings": [binding]})


def edit_work(site, **fields):
    [todo] = (
        t for t in site.head().projection.member("todos") if t["todo_id"] == site.todos["work"]
    )
    site.mutate(f"edit-{next(_numbers)}", {"kind": "todo_upsert", "todo": todo | fields})


def test_acceptance_holds_back_unbound_and_changed_work(site):
    require_acceptance(site, {"kind": "all_advancement"})
    assert (verdict(site), verdict(site, "other")) == (None, "goal_acceptance_unbound")

    edit_work(site, note="Going well", successor_todo_ids=[site.todos["other"]])
    edit_work(site, resume_when="resume_at:2001-01-01T00:00:00Z")
    assert verdict(site) is None

    edit_work(site, text="[P1] Do something else", title="Do something else")
    assert verdict(site) == "goal_acceptance_stale"

    govern(site, "clear-checks")
    assert (verdict(site), verdict(site, "other")) == (None, None)
    site.audit()


def test_acceptance_of_selected_work_leaves_the_rest_alone(site):
    selected = [site.todos["work"], site.todos["claimed"]]
    require_acceptance(site, {"kind": "selected_work", "todo_ids": selected})
    assert (verdict(site, "other"), verdict(site, "claimed")) == (None, "goal_acceptance_unbound")


def test_a_revised_objective_holds_back_each_agent_until_it_adopts_it(site):
    govern(
        site, "revise-objective", {"objective": "Ship more", "reason": "Why", "source_ref": "a:b"}
    )
    assert verdict(site) == "goal_objective_review_required"

    claimed = [
        t for t in site.head().projection.member("todos") if t.get("claimed_by") == "agent-a"
    ]
    [revision] = site.head().projection.member("goal_objective")["revisions"]
    adoption = {
        "revision": 1,
        "digest": revision["digest"],
        "work_digest": canonical.digest(claimed),
        "review_summary": "Fine",
    }
    govern(site, "adopt-objective", adoption, "--agent-id", "agent-a")
    assert (verdict(site), verdict(site, owner="agent-b")) == (
        None,
        "goal_objective_review_required",
    )
