"""A command's processes: signalling them, and waiting until they are gone."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from loopx_sqlite.supervision import linux

CAN_FOLLOW_DESCENDANTS = sys.platform == "linux"
KILL_WAIT_SECONDS = 5.0

_PAUSE_SECONDS = 0.02


class Processes:
    """The processes in the group `number`, or none if that is 0.

    With `follows_descendants`, all other descendants of the caller too; it must adopt orphans.
    `on_status` hears of each child of the caller that ends, stops or is continued.
    """

    def __init__(
        self,
        number: int,
        *,
        follows_descendants: bool,
        on_status: Callable[[int, int], object] = lambda pid, status: None,
    ) -> None:
        self._number = number
        self._follows_descendants = follows_descendants
        self._on_status = on_status

    def send_to_group(self, signal_number: int) -> None:
        """The signal 0 only checks that the group still exists."""
        if not self._number:
            return
        try:
            os.killpg(self._number, signal_number)
        except ProcessLookupError:
            self._number = 0  # From now on the number may be given to a stranger.
        except PermissionError:  # Another user's process; or on macOS, only zombies.
            if sys.platform != "linux":
                self._number = 0

    def send_to_detached(self, signal_number: int) -> None:
        """To the descendants that have left the group, if they are followed."""
        family = linux.descendants() if self._follows_descendants and self.reap() else []
        # A parent must not find its child stopped, or a shell would take that for a Ctrl-Z.
        for process in reversed(family) if signal_number == signal.SIGCONT else family:
            if not self._number or process.group != self._number:
                linux.send_signal(process, signal_number)

    def send_to_all(self, signal_number: int) -> None:
        self.send_to_group(signal_number)
        self.send_to_detached(signal_number)

    def reap(self) -> bool:
        """Collect the news of the caller's children. False if none is left."""
        has_children = False
        with suppress(ChildProcessError):
            while (changed := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                self._on_status(*changed)
            has_children = True
        self.send_to_group(0)
        return has_children

    def is_running(self) -> bool:
        has_children = self.reap()
        if self._follows_descendants:
            return has_children  # Every orphan becomes our child, so this is the kernel's word.
        if not self._number or sys.platform != "linux":
            return bool(self._number)
        # Zombies do not count: in a container, nothing may ever reap them.
        return any(p.group == self._number and not p.is_zombie for p in linux.all_processes())

    def wait_or_kill(self, is_time_to_kill: Callable[[], bool]) -> bool:
        """Wait for them to end, or kill them when it is time. False if one outlives that."""
        while self.is_running() and not is_time_to_kill():
            time.sleep(_PAUSE_SECONDS)
        give_up_at = time.monotonic() + KILL_WAIT_SECONDS
        while time.monotonic() < give_up_at:
            # Even if they seem to have ended, and again each time: one may be forking.
            self.send_to_all(signal.SIGKILL)
            if not self.is_running():
                return True
            time.sleep(_PAUSE_SECONDS)
        return False
