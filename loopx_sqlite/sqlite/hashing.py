"""`sha256(part, ...)`, the one function that Python lends to the SQL."""

import hashlib

Part = bytes | str | int | float | None


def sha256(*parts: Part) -> str:
    """The hex SHA-256 of the parts, end to end. As in `concat`, NULL counts as empty."""
    hasher = hashlib.sha256()
    for part in parts:
        if type(part) is bytes:
            hasher.update(part)
        elif part is not None:
            hasher.update(str(part).encode())
    return hasher.hexdigest()
