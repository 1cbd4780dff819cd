"""Instants: epoch seconds in the code, ISO 8601 in the records."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

Clock = Callable[[], float]
"""Returns the time in epoch seconds."""


def stamp(seconds: float) -> str:
    """Whole seconds in UTC, rounded down."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def parse(text: object) -> float | None:
    """None unless `text` is a real date or time. Without a zone it is in UTC."""
    if not isinstance(text, str):
        return None
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
