"""What a check returns in place of raising, so that a listing can show it too."""

from typing import Any


class Obstacle:
    """Why something is not allowed: a reason code, a clause for people, and facts for programs."""

    __slots__ = ("code", "details", "reason")

    def __init__(self, code: str, reason: str, **details: Any) -> None:
        self.code = code
        self.reason = reason
        self.details = details
