"""Admission, on facts alone."""

import pytest

from loopx_sqlite.contract.canonical import MAX_SAFE_INTEGER, digest
from loopx_sqlite.leases.facts import Facts
from loopx_sqlite.leases.read_model import BadState
from loopx_sqlite.leases.request import Request
from loopx_sqlite.leases.rules import LeaseChange
from tests.support.goals import AGENTS, START, refusal

TODO = {"todo_id": "todo_work", "role": "agent", "status": "open", "archive_state": "active"}
OTHER = TODO | {"todo_id": "todo_other"}
LEASE = {
    "todo_id": "todo_work",
    "owner": "agent-a",
    "idempotency_key": "a",
    "version": 3,
    "lease_epoch": 2,
    "status": "active",
    "acquire_ttl_seconds": 600,
    "acquired_at": "2029-12-31T23:55:00Z",
    "expires_at": "2030-01-01T00:05:00Z",
    "write_scopes": [],
    "unknown": "kept",
}
EXPIRED = {"expires_at": "2030-01-01T00:00:00Z"}
RELEASED = {"status": "released"}
CLAIMED = {"claimed_by": "agent-a"}
RIVAL = {"todo_id": "todo_other", "owner": "agent-b", "write_scopes": ["src/"]}
REPOSITORY = "git:example.org/one"
WORKSPACE = {"host": "h", "common_directory": "c", "worktree": "w", "repository": REPOSITORY}
OBJECTIVE = {
    "schema_version": "goal_objective_revision_v0",
    "revisions": [{"digest": "1"}, {"digest": "2"}],
    "adoptions": {},
}
ACCEPTANCE = {
    "schema_version": "loopx_goal_acceptance_v0",
    "enabled": True,
    "document": {},
    "bindings": [],
}


def judge(
    action,
    *,
    mode="hard_lease",
    todo=(),
    other=(),
    lease=(),
    rival=None,
    members=(),
    agents=AGENTS,
    workspace=None,
    **asked,
):
    """A request by agent-a, who holds version 3 unless it acquires. `None` removes a record."""
    todos = {"todo_other": OTHER | dict(other)}
    if todo is not None:
        todos["todo_work"] = TODO | dict(todo)
    leases = {} if rival is None else {"todo_other": LEASE | RIVAL | rival}
    if lease is not None and (lease != () or action != "acquire"):
        leases["todo_work"] = LEASE | dict(lease)
    if action == "claim":
        action, asked = "transfer", {"transfer_claim": True} | asked
    defaults = {"owner": "agent-a", "key": "a", "ttl_seconds": 600}
    if action != "acquire":
        defaults |= {"expected_version": 3, "new_owner": "agent-b", "new_key": "b"}
    request = Request(action, "g", "todo_work", **defaults | asked)
    request.write_workspace = workspace
    return LeaseChange(request).decide(
        Facts("g", mode, todos, leases, agents, START, dict(members).get)
    )


def bound(work):
    binding = {"todo_id": "todo_work", "todo_semantic_digest": digest(work)}
    return {"goal_acceptance": ACCEPTANCE | {"bindings": [binding]}}


def waiting(text):
    return {"resume_when": text}


WORK_REFUSALS = [
    ("handoff_mode_forbids_lease", {"mode": "soft_claim", "todo": None}),
    ("todo_not_found", {"todo": None, "lease": None}),
    ("todo_not_found", {"todo": {"archive_state": "archive"}}),
    ("todo_not_open", {"todo": {"status": "blocked"}, "mode": "legacy"}),
    ("owner_not_registered", {"agents": ["agent-c"]}),
    ("owner_excluded_from_todo", {"todo": {"excluded_agents": ["agent-a", "agent-b"]}}),
    ("owner_conflicts_with_claim", {"todo": {"claimed_by": "agent-c"}}),
    ("todo_not_executable", {"todo": {"task_class": "user_action"}}),
    ("handoff_mode_retired", {"mode": "legacy"}),
    ("version_mismatch", {"expected_version": 2}),
    ("lease_repository_divergence", {"lease": {"write_repository": REPOSITORY}}),
    ("todo_dependency_pending", {"todo": waiting(" TODO_DONE:todo_other ")}),
    ("todo_dependency_pending", {"todo": waiting("todo_done:todo_absent")}),
    ("todo_dependency_pending", {"todo": waiting("resume_at:2030-01-01T00:00:00.001Z")}),
    ("todo_dependency_invalid", {"todo": waiting("todo_done:x")}),
    ("todo_dependency_invalid", {"todo": waiting("todo_done:todo_work")}),
    ("todo_dependency_invalid", {"todo": waiting("resume_at:2020-01-01")}),
    ("todo_dependency_invalid", {"todo": waiting("resume_at:2020-02-30T00:00:00Z")}),
    ("todo_dependency_invalid", {"todo": waiting("resume_at:2020-01-01T00:00:00+14:01")}),
    (
        "todo_dependency_invalid",
        {"todo": waiting("todo_done:todo_other"), "other": {"task_class": "continuous_monitor"}},
    ),
]
PROOF_REFUSALS = [
    ("version_mismatch", {"lease": None}),
    ("version_mismatch", {"expected_version": 4, "lease": EXPIRED}),
    ("lease_cas_mismatch", {"key": "other"}),
    ("lease_cas_mismatch", {"owner": "agent-c"}),
    ("corrupt_lease", {"lease": {"version": -1}}),
    ("corrupt_lease", {"lease": {"lease_epoch": True}}),
]
LIVE_REFUSALS = [
    ("version_mismatch", {"expected_version": 2, "mode": "legacy"}),
    ("lease_not_active", {"lease": None, "expected_version": 0}),
    ("lease_not_active", {"lease": EXPIRED, "key": "other"}),
    ("lease_not_active", {"lease": RELEASED}),
    (
        "lease_generation_exhausted",
        {"lease": {"version": MAX_SAFE_INTEGER}, "expected_version": MAX_SAFE_INTEGER},
    ),
]
ACQUIRE_REFUSALS = [
    ("handoff_mode_retired", {"mode": "legacy", "expected_version": 9}),
    ("todo_lease_conflict", {"lease": {"owner": "agent-b"}}),
    ("todo_lease_conflict", {"lease": {}, "key": "other"}),
    ("todo_lease_conflict", {"lease": {"owner": "agent-gone"}, "key": "new"}),
    ("write_scope_conflict", {"rival": {"owner": "agent-gone"}, "write_scopes": ["src/"]}),
    ("write_scope_conflict", {"rival": {}, "other": {"status": "done"}, "write_scopes": ["src/"]}),
    ("idempotency_key_reuse", {"lease": {}, "ttl_seconds": 5}),
    ("idempotency_key_reuse", {"lease": {}, "write_scopes": ["src/"]}),
    ("idempotency_key_reuse", {"lease": EXPIRED}),
    ("lease_workspace_repository_mismatch", {"workspace": WORKSPACE}),
    ("write_scope_conflict", {"rival": {}, "write_scopes": ["docs/", "src/x.py"]}),
    (
        "write_scope_conflict",
        {
            "rival": {"write_workspace": WORKSPACE, "write_repository": "git:example.org/two"},
            "write_scopes": ["src/"],
            "workspace": WORKSPACE,
            "todo": {"task_repository": REPOSITORY},
        },
    ),
    ("corrupt_lease", {"rival": {"expires_at": "soon"}}),
    (
        "lease_generation_exhausted",
        {"lease": RELEASED | {"lease_epoch": MAX_SAFE_INTEGER}, "key": "new"},
    ),
    ("goal_objective_review_required", {"members": {"goal_objective": OBJECTIVE}}),
    ("goal_acceptance_unbound", {"members": {"goal_acceptance": ACCEPTANCE}}),
    ("goal_acceptance_stale", {"members": bound({"todo_id": "todo_work"})}),
    (
        "goal_acceptance_goal_retiring",
        {
            "members": {
                "goal_acceptance": ACCEPTANCE | {"owner_goal_ref": {"life": 1}},
                "goal_acceptance_lifecycle": {"goal_ref": {"life": 1}, "state": "retiring"},
            }
        },
    ),
]
TRANSFER_REFUSALS = [
    ("owner_not_registered", {"agents": ["agent-b"]}),
    ("owner_conflicts_with_claim", {"todo": CLAIMED}),
    ("idempotency_key_reuse", {"new_key": "a"}),
    ("lease_generation_exhausted", {"lease": {"lease_epoch": MAX_SAFE_INTEGER}}),
]
CLAIM_REFUSALS = [
    ("claim_transfer_requires_hard_lease", {"mode": "soft_claim"}),
    ("claim_transfer_requires_open_agent_todo", {"todo": CLAIMED | {"role": "user"}}),
    ("claim_transfer_owner_mismatch", {}),
    ("removed_continuation_policy", {"todo": CLAIMED | {"removed_continuation_policy": "x"}}),
    ("actor_not_registered", {"todo": CLAIMED, "new_owner": "agent-z"}),
    ("actor_excluded", {"todo": CLAIMED | {"excluded_agents": ["agent-b"]}}),
    ("bound_agent_mismatch", {"todo": CLAIMED | {"bound_agent": "agent-a"}}),
]
REFUSALS = {
    "acquire": WORK_REFUSALS + ACQUIRE_REFUSALS,
    "renew": WORK_REFUSALS + PROOF_REFUSALS + LIVE_REFUSALS,
    "transfer": WORK_REFUSALS + PROOF_REFUSALS + LIVE_REFUSALS + TRANSFER_REFUSALS,
    "claim": CLAIM_REFUSALS,
    "release": PROOF_REFUSALS,
}


@pytest.mark.parametrize(
    ("action", "code", "situation"),
    [(action, *case) for action, cases in REFUSALS.items() for case in cases],
)
def test_the_first_broken_rule_names_the_refusal(action, code, situation):
    with refusal(code) as raised:
        judge(action, **situation)
    assert "Nothing was written" in raised.value.message


@pytest.mark.parametrize(
    "situation",
    [
        {"lease": EXPIRED | {"owner": "agent-b"}, "key": "new"},
        {"rival": EXPIRED, "write_scopes": ["src/"]},
        {"rival": {"write_scopes": ["**"]}},
        {
            "rival": {"write_repository": "git:example.org/two"},
            "todo": {"task_repository": REPOSITORY},
            "write_scopes": ["src/"],
        },
        {"todo": waiting("pr_merged:#1")},
        {"todo": waiting("resume_at:2030-01-01T01:00:00+01:00")},
        {
            "todo": waiting("todo_done:todo_other"),
            "other": {"status": "done", "archive_state": "archive"},
        },
        {"members": {"goal_objective": OBJECTIVE | {"adoptions": {"agent-a": {"digest": "2"}}}}},
        {"members": {"goal_objective": OBJECTIVE | {"owner_goal_ref": {"life": 0}}}},
        {"members": {"goal_acceptance": ACCEPTANCE | {"enabled": False}}},
        {
            "members": bound({"todo_id": "todo_work", "role": "agent"}),
            "todo": waiting("pr_merged:#1") | {"note": "x", "successor_todo_ids": ["todo_next"]},
        },
    ],
)
def test_acquire_is_not_held_back_by_what_does_not_count(situation):
    assert judge("acquire", **situation).leases[-1]["owner"] == "agent-a"


@pytest.mark.parametrize(
    "gate",
    [
        {"future": 1},
        ACCEPTANCE | {"schema_version": "loopx_goal_acceptance_v9", "document": None},
        ACCEPTANCE | {"owner_goal_ref": {"life": 0}},
    ],
)
def test_a_gate_that_cannot_be_read_stays_shut(gate):
    with pytest.raises(BadState, match="goal_acceptance"):
        judge("acquire", members={"goal_acceptance": gate})


def test_a_validator_added_after_acceptance_was_confirmed_does_not_make_it_stale():
    validator = {
        "completion_validation_required": True,
        "completion_validation_revision": 1,
        "completion_validation_revision_history": [{"previous_validation_authority": {}}],
    }
    assert judge(
        "acquire", members=bound({"todo_id": "todo_work", "role": "agent"}), todo=validator
    ).leases[0]


def test_overlap_in_another_worktree_is_only_advised():
    decision = judge(
        "acquire",
        todo={"task_repository": REPOSITORY},
        rival={"write_workspace": WORKSPACE | {"worktree": "elsewhere"}},
        workspace=WORKSPACE,
        write_scopes=["src/"],
    )
    [advisory] = decision.result["integration_overlap_advisories"]
    assert advisory == RIVAL | {"reason": "independent_worktree_integration_overlap"}


def test_a_cycle_of_waits_is_named_from_its_smallest_id():
    with refusal("todo_dependency_invalid") as raised:
        judge("renew", todo=waiting("todo_done:todo_other"), other=waiting("todo_done:todo_work"))
    condition = raised.value.facts["resume_condition"]
    assert condition["dependency_cycle_todo_ids"] == ["todo_other", "todo_work"]


def test_each_action_changes_only_its_own_fields():
    now = {"updated_at": "2030-01-01T00:00:00Z"}
    stepped = LEASE | now | {"version": 4, "expires_at": "2030-01-01T00:00:09Z"}
    heir = {"owner": "agent-b", "idempotency_key": "b", "lease_epoch": 3}
    assert judge("renew", ttl_seconds=9, lease={"version": "3"}).leases[0] == stepped
    assert judge("transfer", ttl_seconds=9).leases[0] == stepped | heir
    assert judge("release").leases[0] == LEASE | now | RELEASED | {"released_at": now["updated_at"]}


def test_a_new_lease_steps_both_counters_and_keeps_nothing_of_the_old():
    record = judge("acquire", lease=RELEASED, key="new").leases[0]
    assert (record["version"], record["lease_epoch"], "unknown" in record) == (4, 3, False)


def test_release_needs_no_todo_registration_mode_or_time():
    assert judge("release", todo=None, agents=[], mode="legacy", lease=EXPIRED).result["changed"]


@pytest.mark.parametrize(
    ("action", "situation"),
    [
        ("acquire", {"lease": {}}),
        ("release", {"lease": RELEASED}),
        ("release", {"lease": None, "expected_version": 0}),
    ],
)
def test_a_request_that_is_already_met_writes_no_record(action, situation):
    decision = judge(action, **situation)
    assert (decision.result["changed"], decision.leases) == (False, ())


def test_moving_a_claim_keeps_its_continuation_note_valid():
    def note(claimant):
        facts = digest(TODO | {"claimed_by": claimant})
        return f'{{"kind":"loopx-explicit-continuation","todo_facts":"{facts}"}}'

    todo = judge("claim", todo=CLAIMED | {"note": note("agent-a")}).todos[0].record
    assert (todo["claimed_by"], todo["last_actor_agent_id"]) == ("agent-b", "agent-a")
    assert todo["note"] == note("agent-b")
