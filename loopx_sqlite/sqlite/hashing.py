"""`sha256(part, ...)`, the one function that Python lends to the SQL."""

import _thread
import hashlib

Part = bytes | str | int | float | None

_WORTH_A_THREAD_BYTES = 192 * 1024


def sha256(*parts: Part) -> str:
    """The hex SHA-256 of the parts, end to end. As in `concat`, NULL counts as empty."""
    hasher = hashlib.sha256()
    for part in parts:
        if type(part) is bytes:
            hasher.update(part)
        elif part is not None:
            hasher.update(str(part).encode())
    return hasher.hexdigest()


class TwoCoreSha256:
    """The same function for one connection, sooner on large states.

    A proof asks for `sha256(before, state..., after)`, the commit digest, and straight afterwards
    for `sha256(state...)`. So the second is worked out on another core during the first, and is
    used only if the next call brings exactly those bytes.
    """

    def __init__(self) -> None:
        self._ahead: tuple[tuple[Part, ...], _thread.LockType, list[str]] | None = None

    def __call__(self, *parts: Part) -> str:
        ahead, self._ahead = self._ahead, None
        if ahead and ahead[0] == parts:
            with ahead[1]:
                return ahead[2][0]
        if 3 <= len(parts) <= 4 and _size(state := parts[1:-1]) >= _WORTH_A_THREAD_BYTES:
            self._start(state)
        return sha256(*parts)

    def _start(self, parts: tuple[Part, ...]) -> None:
        working, result = _thread.allocate_lock(), list[str]()

        def work() -> None:
            try:
                result.append(sha256(*parts))
            finally:
                working.release()

        working.acquire()
        # Not threading.Thread, whose start waits for the thread and so costs half the gain.
        _thread.start_new_thread(work, ())
        self._ahead = parts, working, result


def _size(parts: tuple[Part, ...]) -> int:
    return sum([len(part) for part in parts if type(part) is bytes])
