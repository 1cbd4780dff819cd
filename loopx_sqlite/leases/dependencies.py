"""Keeping the waits between Todos sound: no cycle, and one that LoopX can see."""

from collections.abc import Container, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from loopx_sqlite.leases import gates, waits
from loopx_sqlite.leases.facts import Facts
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.todo import Todo

_CYCLE_SHOWN = 8


def waiting_for(facts: Facts, todo: Todo, wanted: Sequence[str]) -> Todo:
    """`todo` with these waits and no others. One for a done and pruned Todo is left out."""
    kept = [wait for wait in wanted if not is_pruned_and_done(facts, wait)]
    cleared = todo.with_fields(resume_when=None, resume_condition=None, resume_ready=None)
    shown = _to_show(facts, cleared.with_details(waits=kept)) or (kept[0] if kept else None)
    return cleared.with_fields(resume_when=shown).with_details(waits=kept if kept[1:] else None)


def is_pruned_and_done(facts: Facts, wait: str) -> bool:
    target = waits.target(wait)
    pruned = facts.pruned(target) if target and target not in facts.todos else None
    return bool(pruned and pruned.is_done)


def moved_on(facts: Facts, done_id: str) -> list[Todo]:
    """The Todos whose `resume_when` has to name another of their waits once this one is done."""
    met, moved = waits.for_todo(done_id), []
    for todo_id in [key for key, each in facts.details.items() if met in each.get("waits", ())]:
        todo = facts.todo(todo_id)
        # A wait that LoopX put there is not ours to move, nor one that its gate has confirmed.
        if todo is None or todo.record.get("resume_when") not in todo.details["waits"]:
            continue
        shown = _to_show(facts, todo, but=met)
        if shown not in (None, todo.record["resume_when"]) and not gates.acceptance_covers(
            facts, todo_id
        ):
            moved.append(todo.with_fields(resume_when=shown))
    return moved


def unsound(
    facts: Facts, todo: Todo, after: Sequence[str], written: Container[str]
) -> Obstacle | None:
    """Why one of the Todo's waits can never be met. The ids in `after` have to exist already."""
    for target in after:
        if target not in written and target not in facts.todos and not facts.pruned(target):
            return Obstacle("todo_dependency_unknown", f"there is no Todo {target} to wait for")
    for target in filter(None, map(waits.target, todo.waits)):
        other = facts.any_todo(target)
        if other is None and (pruned := facts.pruned(target)) and not pruned.is_done:
            return Obstacle(
                "todo_dependency_invalid", f"it waits for {target}, which was cancelled"
            )
        if other and not other.is_done and other.task_class == "continuous_monitor":
            return waits.obstacle(facts.todos, todo.todo_id, waits.for_todo(target), facts.now)
    return None


def cycle(facts: Facts, written: Mapping[str, Todo]) -> list[str]:
    """Todos that would wait for each other, and that one of those `written` would wait for."""
    try:
        TopologicalSorter(graph(facts, written)).prepare()
    except CycleError as error:
        return list(error.args[1][:0:-1])
    return []


def cycle_obstacle(todo_ids: list[str]) -> Obstacle:
    chain = " -> ".join(todo_ids[:_CYCLE_SHOWN]) + " -> …" * (len(todo_ids) > _CYCLE_SHOWN)
    reason = f"these would wait for each other for ever: {chain} -> {todo_ids[0]}"
    return Obstacle("todo_dependency_invalid", reason, cycle=todo_ids[:_CYCLE_SHOWN])


def graph(facts: Facts, starts: Mapping[str, Todo]) -> dict[str, list[str]]:
    """The ids that each Todo waits for, from `starts` on through those that are not done."""
    found: dict[str, list[str]] = {}
    pending = list(starts)
    while pending:
        if (todo_id := pending.pop()) not in found:
            todo = starts.get(todo_id) or facts.any_todo(todo_id)
            own = todo.waits if todo and not todo.is_done else ()
            found[todo_id] = list(filter(None, map(waits.target, own)))
            pending += found[todo_id]
    return found


def _to_show(facts: Facts, todo: Todo, but: str = "") -> str | None:
    """An unmet wait; one for a Todo first, since we move `resume_when` on when that is done."""
    unmet = [wait for wait in facts.unmet_waits(todo) if wait != but]
    return next(filter(waits.target, unmet), unmet[0] if unmet else None)
