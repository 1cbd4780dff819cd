"""Values for a query's parameters: those that a user typed, and those that a store suggests."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import apsw

from loopx_sqlite.contract.dialect import Value
from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.dba.query import readonly

if TYPE_CHECKING:  # The catalog brings sqlglot, which is slow to import.
    from loopx_sqlite.dba.query.catalog import Query

# This check is for an operation that the index lacks. Given a stored one, it would report a fault.
_NEVER_SUGGESTED = {("check_hidden_operation", "operation_id")}


def parse(settings: Iterable[str]) -> dict[str, Value]:
    """`name=value` pairs. A value is NULL, a number, or text; single quotes make it text."""
    values: dict[str, Value] = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals or re.search("[\ud800-\udfff]", setting):
            raise _invalid(f"{setting[:80]!a} is not NAME=VALUE in UTF-8")
        values[name.strip().removeprefix(":")] = _value(text)
    return values


def complete(
    query: "Query", given: Mapping[str, Value], connection: apsw.Connection | None
) -> dict[str, Value]:
    """`given`, then what the store suggests, then NULL where the header offers it.

    A query that writes gets only what was given: nobody should paste a guess.
    """
    # These choose the commit that the suggestions are about, whether or not the query uses them.
    choosers = ("cursor", "operation_id", "start") if connection else ()
    if unknown := given.keys() - {*query.parameters, *choosers}:
        takes = ", ".join(query.parameters) or "none"
        raise _invalid(f"{query.name} has no parameter {min(unknown)!r}; it takes {takes}")
    values: dict[str, Value] = {}
    if query.only_reads:
        values = {name: None for name, about in query.described.items() if about.startswith("NULL")}
        if connection and set(query.parameters) - given.keys() - values.keys():
            chosen = {name: None if given.get(name) == "" else given.get(name) for name in choosers}
            values = _suggested(query, connection, chosen) | values
    values |= given
    return {name: values[name] for name in query.parameters if name in values}


def _suggested(
    query: "Query", connection: apsw.Connection, chosen: dict[str, Value]
) -> dict[str, Value]:
    (row,) = readonly.objects(connection, SQLITE["examine/suggest_values"], **chosen)
    operation_id = chosen["operation_id"]
    if operation_id and row["cursor"] is None and "operation_id" not in query.parameters:
        shown = repr(str(operation_id)[:80])
        raise _invalid(f"the index has no operation {shown}; `loopx-sqlite db log` lists them")
    return {
        name: value
        for name, value in row.items()
        if isinstance(value, int | str) and (query.name, name) not in _NEVER_SUGGESTED
    }


def _value(text: str) -> Value:
    if text.upper() == "NULL":
        return None
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,18})", text) and abs(int(text)) < 2**63:
        return int(text)
    if re.fullmatch(r"-?[0-9]{1,18}\.[0-9]+", text):
        return float(text)
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == "'" else text


def _invalid(reason: str) -> InvalidInput:
    return InvalidInput("invalid_parameter", f"{reason}. Nothing was written.")
