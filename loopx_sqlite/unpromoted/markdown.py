"""An unpromoted Goal's Markdown, read in one pass as the Todos that LoopX finds in it.

LoopX passes over whatever it does not understand. So do we, since both must agree on who may hold
a lease; but each such line is noted as a `Problem`, and promotion refuses to leave it behind.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha1

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.leases import read_model
from loopx_sqlite.leases.todo_file import Problem
from loopx_sqlite.unpromoted import todo_metadata
from loopx_sqlite.unpromoted.todo_metadata import Dropped

_HEADINGS = {
    "archive": "todo archive|work archive|completed archive|completed work|完成归档|待办归档",
    "user": "user todo|owner review reading queue|owner reading queue",
    "agent": "agent todo|codex todo",
}
_STATUS_BY_MARK = {" ": "open", "x": "done", "X": "done", "-": "deferred"}
_CLOSED = ("done", "deferred")
_MAX_HASHED_CHARACTERS = 500
_MONITORING_KINDS = ("external_evidence", "monitor", "observe", "poll", "watch")
# LoopX guesses a missing task_class from the wording. Without these words it never guesses monitor.
_MONITORING_WORDS = (
    r"(?i)\b(until|only|just|blocked|gated|waiting|credential|gc[ps]\w*|gs|formal|absent"
    r"|candidates?|monitor|observation|observe|poll|watch)\b"
)

_todo_line = re.compile(r"[-*]\s+\[([ xX-])\]\s+(.+)").fullmatch
_code_fence = re.compile(r" {0,3}(`{3,}|~{3,})").match
_priority = re.compile(r"\[(P[0-4])(?:[-\s][^\]]*)?\] ?(.+)", re.IGNORECASE).fullmatch


class MalformedMarkdown(ValueError):
    """Nobody can tell which Todos the file holds."""


@dataclass(slots=True)
class _Item:
    """A Todo as it is written."""

    line: int
    section: str
    heading: str
    mark: str
    words: list[str]
    fields: JsonObject
    doubt: Problem | None = None


class Document:
    """`todos` are records by id, in order of id. They share values, so never change them.

    `repeated` has the lines of each id that several unarchived Todos have, and `validations` the
    completion commands, which LoopX keeps out of a Todo's record. `doubts` has, by Todo id, a
    problem that leaves it unclear who may lease that Todo.
    """

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.mode, self.mode_line = "legacy", 0
        self.todos: dict[str, JsonObject] = {}
        self.validations: dict[str, JsonObject] = {}
        self.repeated: dict[str, list[int]] = {}
        self.doubts: dict[str, Problem] = {}
        self.problems: list[Problem] = []
        lines = _lines(content)
        self._index(list(self._items(self._visible(lines[self._front_matter(lines) :]))))
        self.todos = dict(sorted(self.todos.items()))
        self.problems.sort()

    def _front_matter(self, lines: list[tuple[int, str]]) -> int:
        """Returns how many lines it takes up."""
        if lines[0][1].strip() != "---":
            return 0
        for count, (number, line) in enumerate(lines[1:], 2):
            if line.strip() in ("---", "..."):
                return count
            key, _, value = line.partition(":")
            if key.strip() == "handoff_mode":
                self.mode, self.mode_line = value.strip().strip('"').strip() or "legacy", number
        raise MalformedMarkdown("the front matter that opens on line 1 is never closed")

    def _visible(self, lines: list[tuple[int, str]]) -> Iterator[tuple[int, str, bool]]:
        """Each line, and whether it opens a code block or long comment, whose rest is skipped."""
        rest = iter(lines)
        for number, line in rest:
            if fence := _code_fence(line):
                closing = re.compile(rf" {{0,3}}{fence[1][0]}{{{len(fence[1])},}}[ \t]*")
                closed = any(closing.fullmatch(later) for _, later in rest)
            elif "-->" not in line and line.lstrip().startswith("<!--"):
                closed = any("-->" in later for _, later in rest)
            else:
                yield number, line, False
                continue
            if not closed:
                self._note(number, "this is never closed, so it hides every Todo below it")
            yield number, line, True

    def _items(self, lines: Iterator[tuple[int, str, bool]]) -> Iterator[_Item]:
        section, heading = None, ""
        item, touches_item = None, False
        for number, line, opens_block in lines:
            text, indented = line.strip(), line.startswith((" ", "\t"))
            follows_item, touches_item = touches_item, False
            if line.startswith("## "):
                heading, item = text[3:].strip(), None
                found = (name for name in _HEADINGS if re.search(_HEADINGS[name], heading.lower()))
                section = next(found, None)
            elif not text:
                continue
            elif opens_block:
                if section and ((item and indented) or "loopx:" in text):
                    self._note(number, "a Todo cannot hold a code block or a multi-line comment")
                item = None
            elif text.startswith(("<!-- loopx:todo-region-", "<!-- loopx:todo-section-")):
                if text.endswith(" end -->"):
                    section = item = None
            elif section and (found_todo := _todo_line(text)):
                item = _Item(number, section, heading, found_todo[1], found_todo[2].split(), {})
                touches_item = True
                self._note_stray_comment(number, text)
                yield item
            elif item and indented:
                self._continue(item, number, text)
                touches_item = True
            elif re.match(r"<!--\s*loopx:todo\s", text):
                self._note(number, "this comment is not indented under a Todo in a Todo section")
            elif section and re.match(r"([-*+]|\d+[.)])?\s*\[.?\]", text):
                self._note(number, "a Todo starts with '- [ ] ', '- [x] ' or '- [-] ' and has text")
            elif follows_item and not text.startswith(("#", "<!--")):
                self._note(number, "indent this to make it part of the Todo above, or set it apart")

    def _continue(self, item: _Item, number: int, text: str) -> None:
        fields: JsonObject = {}
        if todo_metadata.is_comment(text):
            fields, dropped = todo_metadata.read(text)
            for key in fields.keys() & item.fields.keys():
                if fields[key] != item.fields[key]:
                    reason = f"the Todo on line {item.line} has another {key} already"
                    dropped.append(Dropped(key, reason))
            for part in dropped:
                self._note(number, part.reason)
                if part.may_restrict:
                    item.doubt = item.doubt or Problem(number, part.reason)
            item.fields |= fields
        else:
            self._note_stray_comment(number, text)
        if not fields:
            item.words += text.split()

    def _index(self, items: list[_Item]) -> None:
        counts: Counter[str] = Counter()
        first_headings: dict[str, str] = {}
        first_lines: dict[str, int] = {}
        # Archived Todos last, so that one never stands in for an unarchived Todo with its id.
        for item in sorted(items, key=lambda item: item.section == "archive"):
            counts[item.section] += 1
            if item.section != "archive":
                item.heading = first_headings.setdefault(item.section, item.heading)
            record = self._record(item, counts[item.section])
            todo_id = record["todo_id"]
            if (first := first_lines.get(todo_id)) is None:
                first_lines[todo_id] = item.line
                if item.doubt:
                    self.doubts[todo_id] = item.doubt
                self.todos[todo_id] = self._without_validation(record)
                continue
            self._note(item.line, f"the Todo on line {first} has the id {todo_id} too")
            if item.section != "archive":
                self.repeated.setdefault(todo_id, [first]).append(item.line)

    def _record(self, item: _Item, index: int) -> JsonObject:
        fields, text = item.fields, " ".join(item.words)
        archived, marked = item.section == "archive", _STATUS_BY_MARK[item.mark]
        status, role = fields.get("status", marked), item.section
        if archived:
            for_user = fields.get("task_class", "").startswith("user_")
            role = fields.get("role", "user" if for_user else "agent")
        elif fields.get("role", role) != role:
            self._note(item.line, f"it has role={fields['role']}, but is among the {role} Todos")
        if (status in _CLOSED) != (marked in _CLOSED):
            self._note(item.line, f"its box says {marked}, but its comment says status={status}")
        record = fields | {
            "schema_version": read_model.MARKDOWN_RECORD,
            "todo_id": fields.get("todo_id") or _made_up_id(role, item.heading, index, text),
            "role": role,
            "status": status,
            "done": status in _CLOSED,
            "text": text,
            "archive_state": "archive" if archived else "active",
            "source_section": item.heading,
            "index": index,
        }
        if prefixed := _priority(text):
            record |= {"priority": prefixed[1].upper(), "title": prefixed[2]}
        if "task_class" not in fields:
            monitors = fields.get("action_kind") in _MONITORING_KINDS
            record["task_class"] = "continuous_monitor" if monitors else "advancement_task"
            if not monitors and status != "done" and re.search(_MONITORING_WORDS, text):
                reason = "LoopX may take its wording for a monitor's; give it a task_class"
                self._note(item.line, f"{reason}, advancement_task or continuous_monitor")
        return record

    def _without_validation(self, record: JsonObject) -> JsonObject:
        if record.keys().isdisjoint(todo_metadata.VALIDATION_FIELDS):
            return record
        declared = todo_metadata.take_validation(record)
        self.validations[record["todo_id"]] = declared
        return record | {
            "completion_validation_required": True,
            "completion_validation_sha256": canonical.digest(declared),
            "completion_validation_revision": 0,
            "completion_validation_revision_history": [],
        }

    def _note_stray_comment(self, line: int, text: str) -> None:
        if "loopx:todo" in text.partition("<!--")[2]:
            self._note(line, "a loopx:todo comment needs a line of its own, or it counts as text")

    def _note(self, line: int, reason: str) -> None:
        self.problems.append(Problem(line, reason))


def _lines(content: bytes) -> list[tuple[int, str]]:
    """Numbered as in an editor, but split, as LoopX splits them, at U+2028 and the like too."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise MalformedMarkdown(f"line {number} is not UTF-8; save the file as UTF-8") from None
    if not text.strip():  # As a failed save leaves it. Promoting that would drop every Todo.
        raise MalformedMarkdown("it is empty")
    if "\0" in text:
        raise MalformedMarkdown("it holds NUL characters; save the file as UTF-8")
    whole = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return [(n, part) for n, line in enumerate(whole, 1) for part in line.splitlines() or [""]]


def _made_up_id(role: str, heading: str, index: int, text: str) -> str:
    if len(text) > _MAX_HASHED_CHARACTERS:
        text = text[: _MAX_HASHED_CHARACTERS - 1].rstrip() + "…"
    digest = sha1(f"{role}|{heading}|{index}|{text}".encode(), usedforsecurity=False)
    return f"todo_{digest.hexdigest()[:12]}"
