"""An unpromoted Goal in a directory, and a way to kill a process at each of its writes."""

import json
import os
import signal
import sys
from pathlib import Path

from loopx_sqlite.goals.layout import Layout
from tests.support.goals import AGENTS, GOAL_ID, Clock, Project

MARKDOWN = """\
---
status: active
---

## Agent Todo

- [ ] Do the work
  <!-- loopx:todo todo_id=todo_work status=open task_class=advancement_task -->
- [ ] Do other work
  <!-- loopx:todo todo_id=todo_other -->
- [ ] Claimed work
  <!-- loopx:todo todo_id=todo_claimed claimed_by=agent-b -->
- [ ] After the work
  <!-- loopx:todo todo_id=todo_waiting resume_when=todo_done:todo_work -->
"""

# Every kind of thing that can be carried, as LoopX or a person writes it.
RICH_MARKDOWN = f"""\
---
objective: "Ship: it"
---

## Notes

- [ ] Not in a Todo section

## User Todo / Owner Review Reading Queue

- [ ] Approve the launch
  <!-- loopx:todo todo_id=todo_gate task_class=user_gate blocks_agent=agent-a \
bound_agent=agent-a decision_scope=production:goal:launch -->
- [x] Approve the budget
  <!-- loopx:todo todo_id=todo_budget task_class=user_gate global_gate=true \
decision_scope=resource:goal:budget decision_outcome=approve -->
- [ ] Read the report
  <!-- loopx:todo todo_id=todo_read task_class=user_action goal_bound=true -->

## Agent Todo

```markdown
- [ ] An example
## Completed Work Archive
```

- [ ] [P0] Café 日本語 100%
  <!-- loopx:todo todo_id=todo_work status=open task_class=advancement_task \
action_kind=implement task_domain=backend task_repository=git:example.com%2FAcme%2FRepo \
required_write_scopes=src%2F%2A%2A%2Cdocs%2F required_capabilities=shell-access \
explore_result_node_refs=Node1 required_decision_scopes=resource:goal:budget \
decision_scope_outcomes=approve%7Cresource:goal:budget%7Ctodo_budget \
excluded_agents=agent-c,Agent-B continuation_policy=independent_handoff \
note=a%20b%3Dc%20%3Cx%3E%2050%25%20%C3%A9 updated_at=2030-01-01T00:00:00%2B00:00 -->
- [ ] No id, and text that
  goes on
\tfor three lines
  * [X] Nested, and done
- [ ] Twice
- [ ] Twice
- [ ] {"Long " * 120}
- [-] Later
  <!-- loopx:todo todo_id=todo_later status=deferred resume_when=resume_at:2099-01-01T07:00:00Z -->
- [ ] Stuck
  <!-- loopx:todo todo_id=todo_stuck status=blocked reason=no%20key resume_when=pr_merged:%23532 -->
- [ ] After the old work
  <!-- loopx:todo todo_id=todo_after claimed_by=agent-a resume_when=todo_done:todo_old -->
- [ ] Watch the build
  <!-- loopx:todo todo_id=todo_watch task_class=continuous_monitor target_key=ci cadence=1h \
next_due_at=2099-01-01T00:00:00Z material_change_generation=2 watch_only=true -->
- [ ] Checked work
  <!-- loopx:todo todo_id=todo_checked task_class=advancement_task validation_label=unit \
validation_command_argv=%5B%22true%22%5D validation_timeout_seconds=20 -->

## Completed Work Archive

- [x] Old work
  <!-- loopx:todo todo_id=todo_old status=done task_class=advancement_task evidence=did%20it \
completion_continuation=successor successor_todo_ids=todo_after -->
  <!-- loopx:todo role=agent -->
"""


class Unpromoted(Project):
    """As `Project`, on Markdown and lease files."""

    def __init__(self, directory, markdown=MARKDOWN, *, real_time=False):
        self.directory = directory
        self.registry = directory / ".loopx" / "registry.json"
        self.root = directory / "runtime"
        self.markdown = directory / "STATE.md"
        self.layout = Layout(self.root, GOAL_ID)
        self.leases = Path(self.layout.legacy_leases)
        self.clock = None if real_time else Clock()
        entry = {"id": GOAL_ID, "repo": str(directory), "state_file": "STATE.md"}
        entry["coordination"] = {"registered_agents": AGENTS}
        document = {"common_runtime_root": str(self.root), "goals": [entry]}
        self.registry.parent.mkdir(parents=True)
        self.registry.write_bytes(json.dumps(document, indent=2, ensure_ascii=False).encode())
        self.markdown.write_bytes(markdown.encode())
        self.goal = self.open()

    def replace(self, old, new):
        """Edit the Markdown."""
        text = self.markdown.read_bytes().decode()
        assert old in text
        self.markdown.write_bytes(text.replace(old, new, 1).encode())

    def lease_file(self, todo_id="todo_work"):
        return json.loads((self.leases / f"{todo_id}.json").read_bytes())

    def edit_lease(self, todo_id="todo_work", /, **fields):
        (self.leases / f"{todo_id}.json").write_text(json.dumps(self.lease_file(todo_id) | fields))

    def files(self, under=None):
        found = (under or self.directory).rglob("*")
        return {path: path.read_bytes() for path in found if path.is_file()}

    def head(self):
        """What `refuses` finds unchanged: here, every file."""
        return self.files()


def killed_at(step, action):
    """Run `action` in a child that is killed just before its `step`th rename, link or removal.

    Returns False if it got to the end first. The steps are discovered, so none is left out.
    """
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    steps = iter(range(step))

    def count(event, arguments):
        removes = event == "os.remove" and not os.fspath(arguments[0]).endswith(".tmp")
        if (removes or event in ("os.rename", "os.link")) and next(steps, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(count)
        action()
        os._exit(0)
    finally:
        os._exit(1)
