"""What the supervisor and the guardian say to each other, and the socket that carries it."""

import json
import select
import socket
from collections import deque
from contextlib import suppress
from enum import StrEnum, auto
from typing import Any, Self


class Kind(StrEnum):
    # From the supervisor.
    PREPARE = auto()
    """Make the process of the next command."""
    LEASE = auto()
    """The lease to watch if the supervisor is silent, and to release if it dies."""
    DEADLINE = auto()
    """The deadline, and when the lease was last confirmed. Sent at least once a second."""
    START = auto()
    """Let the command start, with these further variables."""
    SIGNAL = auto()
    """Pass this signal to the command's group."""
    ASK_TO_END = auto()
    """Send this signal to all of the command's processes."""
    STOP = auto()
    """End them all, with KILL at this time."""
    DISMISS = auto()
    # From the guardian, or from its standby.
    PREPARED = auto()
    CANNOT_RUN = auto()
    """From the command's own process, which could not start the program."""
    SUSPENDED = auto()
    PAUSED = auto()
    """Whether the guardian now has the command paused, because its lease is unconfirmed."""
    EXITED = auto()
    STOPPING = auto()
    """The deadline came, or the guardian found that the lease had ended."""
    GUARDIAN_DIED = auto()
    STOPPED = auto()
    """The answer to STOP, also sent if the guardian acts unasked: whether all are gone."""
    # From nobody.
    NOTHING = auto()
    """No whole message came in time."""
    CLOSED = auto()
    """The other end has gone."""


Message = tuple[Kind, Any]


class Channel:
    """One end of a socket pair. A message is a line of JSON."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._partial_line = b""
        self._received: deque[Message] = deque()

    @classmethod
    def pair(cls) -> tuple[Self, Self]:
        one, other = socket.socketpair()
        return cls(one), cls(other)

    def send(self, kind: Kind, value: object = None) -> None:
        """Lost if the other end has gone, or after `never_block` if it has stopped reading."""
        with suppress(ConnectionError, BlockingIOError):
            self._socket.sendall(json.dumps([kind, value]).encode() + b"\n")

    def receive(self, wait_seconds: float | None, *, wake_on: int | None = None) -> Message:
        """The wait also ends when the descriptor `wake_on` is ready."""
        watched = [self._socket.fileno(), *([] if wake_on is None else [wake_on])]
        if not self._received and watched[0] in select.select(watched, [], [], wait_seconds)[0]:
            self._read()
        return self._received.popleft() if self._received else (Kind.NOTHING, None)

    def never_block(self) -> None:
        self._socket.setblocking(False)

    def close(self) -> None:
        self._socket.close()

    def _read(self) -> None:
        data = b""
        with suppress(ConnectionResetError):
            data = self._socket.recv(65536)
        if not data:
            self._received.append((Kind.CLOSED, None))
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        self._received += [(Kind(kind), value) for kind, value in map(json.loads, lines)]
