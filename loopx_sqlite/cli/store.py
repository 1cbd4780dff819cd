"""`store`: the calls of the store contract, with JSON in and out."""

import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any

import click

from loopx_sqlite import providers
from loopx_sqlite.cli.base import Command, echo_bytes, format_option, goal_id_option
from loopx_sqlite.contract import wire
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Error, InvalidInput
from loopx_sqlite.contract.provider import DEFAULT_TENANT, Address
from loopx_sqlite.contract.store import IDENTIFIER_RULE, Store, is_identifier

_Callback = Callable[..., None]
_WITH_TENANTS = " or ".join(providers.with_tenants(providers.NAMES))
_SETTINGS = "".join(
    f" For {kind.name}, set {kind.settings}."
    for kind in map(providers.get, providers.NAMES)
    if kind.settings
)


class _StoreCommand(Command):
    def refuse(self, error: Error) -> None:
        _print(wire.failure_result(error, writing=self.name == "commit"))


def _store_command(name: str) -> Callable[[_Callback], click.Command]:
    options: list[Callable[[_Callback], _Callback]] = [
        click.option(
            "--provider",
            required=True,
            type=click.Choice(providers.NAMES),
            help=f"The kind of store.{_SETTINGS}",
        ),
        click.option("--directory", type=click.Path(), help="Where a SQLite or File store lives."),
        goal_id_option,
        click.option("--tenant-id", help=f"The tenant, on {_WITH_TENANTS}.  [default: default]"),
        click.option("--store-identity", help="Refuse a store with any other identity."),
        click.option("--existing-only", is_flag=True, help="Refuse a store that is missing."),
        format_option,
    ]

    def build(callback: _Callback) -> click.Command:
        for option in reversed(options):
            callback = option(callback)
        return click.command(name, cls=_StoreCommand, commits=name == "commit")(callback)

    return build


@_store_command("commit")
def commit_command(**where: Any) -> None:
    """Commit the JSON request on standard input, or replay it.

    \b
    Example:
      loopx-sqlite store commit --provider sqlite --directory stores --goal-id g < request.json
    """
    with _open(**where) as store:
        _print(wire.commit_result(store.commit(wire.read_request(sys.stdin.buffer))))


@_store_command("head")
def head_command(**where: Any) -> None:
    """Print the newest projection and its revision.

    \b
    Example:
      loopx-sqlite store head --provider sqlite --directory stores --goal-id g
    """
    with _open(**where) as store:
        _print(wire.head_result(store.head()))


@_store_command("receipt")
@click.option("--operation-id", required=True, help="The operation.")
def receipt_command(operation_id: str, **where: Any) -> None:
    """Print the receipts that an operation committed.

    \b
    Example:
      loopx-sqlite store receipt --provider sqlite --directory stores --goal-id g --operation-id a
    """
    with _open(**where) as store:
        _require_identifier("--operation-id", operation_id)
        _print(wire.receipt_result(store.receipt(operation_id)))


@_store_command("scan")
@click.option("--after", metavar="CURSOR", help="Start past this cursor.  [default: the start]")
@click.option("--limit", metavar="N", default="100", show_default=True, help="Commits per page.")
def scan_command(after: str | None, limit: str, **where: Any) -> None:
    """Print a page of history, oldest first, with each projection.

    \b
    Example:
      loopx-sqlite store scan --provider sqlite --directory stores --goal-id g --after 64 --limit 10
    """
    with _open(**where) as store:
        cursor = 0 if after is None else wire.scan_number("--after", after)
        _print(wire.scan_result(store.scan(cursor, wire.scan_number("--limit", limit)), cursor))


@_store_command("identity")
def identity_command(**where: Any) -> None:
    """Print the store's identity.

    \b
    Example:
      loopx-sqlite store identity --provider sqlite --directory stores --goal-id g
    """
    with _open(**where) as store:
        _print(wire.identity_result(store.identity()))


def _open(
    provider: str,
    directory: str | None,
    goal_id: str,
    tenant_id: str | None,
    store_identity: str | None,
    existing_only: bool,
) -> "closing[Store]":
    _require_identifier("--goal-id", goal_id)
    kind = providers.get(provider)
    if problem := kind.directory_problem(directory):
        raise click.UsageError(problem)
    if tenant_id is not None:
        if "tenant_id" not in kind.selector_keys:
            raise click.UsageError(f"Only --provider {_WITH_TENANTS} has tenants.")
        _require_identifier("--tenant-id", tenant_id)
    address = Address(goal_id, directory or "", tenant_id or DEFAULT_TENANT, store_identity)
    return closing(kind.open(address, existing_only=existing_only))


def _require_identifier(option: str, value: str) -> None:
    if not is_identifier(value):
        raise InvalidInput(
            "invalid" + option.replace("-", "_")[1:],
            f"{option} is {value[:80]!a}. Nothing was written. It must be {IDENTIFIER_RULE}.",
        )


def _print(result: JsonObject) -> None:
    echo_bytes(wire.encode_result(result))
    if result["status"] in wire.REFUSALS:
        raise click.exceptions.Exit(1)
