"""Reading the Todos of `todo import`: JSON Lines, with one Todo on each."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping
from typing import BinaryIO, NamedTuple

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.errors import Error, InvalidInput
from loopx_sqlite.contract.store import MAX_COMMIT_BYTES
from loopx_sqlite.leases.drafts import Draft, draft

_KEYS: dict[str, tuple[type, ...]] = {
    "text": (str,),
    "todo_id": (str,),
    "after": (list, tuple, str),
    "priority": (str,),
    "write_scopes": (list, tuple),
    "task_repository": (str,),
    "max_attempts": (int,),
    "resume_when": (str, list, tuple),
    "claimed_by": (str,),
    "excluded_agents": (list, tuple),
}
_TYPE_NAMES = {str: "text", list: "a list", int: "a whole number"}
_PROBLEMS_SHOWN = 20
_ONE_ON_A_LINE = "Put one object on each line, as `jq -c {}` does"


class Problem(NamedTuple):
    line: int
    reason: str


def read(file: BinaryIO) -> tuple[dict[int, Draft], list[Problem]]:
    """The Todos by line, and what is wrong with the other lines. Blank ones are passed over."""
    content = file.read(MAX_COMMIT_BYTES + 1)
    if not isinstance(content, bytes):
        raise _unreadable("the file is open as text", 'Open it with the mode "rb"')
    if len(content) > MAX_COMMIT_BYTES:
        raise _unreadable(f"it is larger than {MAX_COMMIT_BYTES >> 20} MiB", "Import it in parts")
    if b"\0" in content:
        raise _unreadable("it holds NUL bytes, as UTF-16 does", "Save it as UTF-8")
    first_byte = content.removeprefix(BOM_UTF8).lstrip()[:1]
    if not first_byte:
        raise _unreadable("the file is empty", "Check what was to write it")
    if first_byte == b"[" and content.rstrip().endswith(b"]"):
        raise _unreadable("the file is a JSON array", _ONE_ON_A_LINE.format("'.[]'"))
    if content.partition(b"\n")[0].removeprefix(BOM_UTF8).strip() == b"{":
        raise _unreadable("its objects span several lines", _ONE_ON_A_LINE.format("."))
    drafts, problems = {}, []
    for number, line in enumerate(content.splitlines(), 1):
        try:
            if text := line.decode("utf-8-sig").strip():
                drafts[number] = _draft(canonical.parse(text.encode()))
        except UnicodeDecodeError:
            problems.append(Problem(number, "it is not UTF-8. Save the file as UTF-8."))
        except Error as error:
            problems.append(_problem(number, error))
    return drafts, problems


def of_records(records: Iterable[Mapping[str, object]]) -> tuple[dict[int, Draft], list[Problem]]:
    """The same for objects that are parsed already. The first is line 1."""
    drafts, problems = {}, []
    for number, record in enumerate(records, 1):
        try:
            drafts[number] = _draft(record)
        except Error as error:
            problems.append(_problem(number, error))
    return drafts, problems


def refusal(problems: list[Problem]) -> InvalidInput:
    problems = sorted(problems)
    return InvalidInput(
        "invalid_todo_import",
        f"no Todo was imported. Correct these lines, then try again:{listed(problems)}",
        problems=[problem._asdict() for problem in problems],
    )


def listed(problems: list[Problem]) -> str:
    """The first few, each on a new line, for a refusal whose facts have them all."""
    lines = [f"\n  line {line}: {reason}" for line, reason in problems[:_PROBLEMS_SHOWN]]
    if unseen := len(problems) - len(lines):
        lines.append(f"\n  and {unseen} more, which --format json lists")
    return "".join(lines)


def _draft(record: object) -> Draft:
    if not isinstance(record, Mapping):
        raise _bad_line('it is not an object, such as {"text": "Do the work"}.')
    given = {str(key).strip().lower(): value for key, value in record.items()}
    if len(given) < len(record):
        raise _bad_line("it has a key twice.")
    if unknown := given.keys() - _KEYS.keys():
        raise _bad_line(f"{min(unknown)!r:.80} is not one of the keys {', '.join(_KEYS)}.")
    options = {key: value for key, value in given.items() if value is not None}
    if "text" not in options:
        raise _bad_line("it has no text.")
    if isinstance(count := options.get("max_attempts"), float) and count.is_integer():
        options["max_attempts"] = int(count)  # As a table with gaps in that column is exported.
    for key, value in options.items():
        if not isinstance(value, _KEYS[key]):
            raise _bad_line(f"its {key} must be {_TYPE_NAMES[_KEYS[key][0]]}.")
    return draft(**options)


def _problem(line: int, error: Error) -> Problem:
    if error.code == "invalid_json":
        cause = error.message.replace("line 1 column", "column")
        return Problem(line, f"it is not one whole JSON object ({cause}).")
    return Problem(line, error.message.replace(" Nothing was written.", ""))


def _bad_line(reason: str) -> InvalidInput:
    return InvalidInput("invalid_todo_import", reason)


def _unreadable(reason: str, remedy: str) -> InvalidInput:
    return _bad_line(f"cannot read the Todos: {reason}. Nothing was written. {remedy}.")
