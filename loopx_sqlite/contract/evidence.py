"""What a provider can show of a fault, so that a DBA can check it."""

from typing import NamedTuple

from loopx_sqlite.contract.errors import Fault


class Mismatch(NamedTuple):
    """A digest that does not hold."""

    column: str
    stored: str | None
    recomputed: str


class FaultQuery(NamedTuple):
    """A query of `db sql` that returns a fault, and the values with which it does."""

    name: str
    values: dict[str, int | str | None]
    row: Fault
    """As the query returns it. The audit goes on to name the cell, so its words may differ."""
