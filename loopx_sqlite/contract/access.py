"""Who owns a file of ours, and who else may use it.

A replacement is like the file that it replaces. A new file is for those who may write to its
directory, and so is private in a private one. The umask has no say: a lock that one user's umask
made private would shut the others out.
"""

import os
import stat
from contextlib import suppress
from typing import NamedTuple


class Access(NamedTuple):
    """An id of -1 leaves the one that the system chose."""

    owner: int
    group: int
    mode: int

    @classmethod
    def of(cls, path: str) -> "Access":
        """That of the file at `path`, or else what suits a new one there."""
        try:
            status = os.stat(path)
        except FileNotFoundError:
            return cls.for_new_file(os.path.dirname(path))
        return cls(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode))

    @classmethod
    def for_new_file(cls, directory: str) -> "Access":
        owner, group, mode = cls.for_new_directory(directory)
        return cls(owner, group, mode & 0o666)

    @classmethod
    def for_new_directory(cls, parent: str) -> "Access":
        status = os.stat(parent or ".")
        mode = status.st_mode
        if mode & stat.S_IWOTH and mode & stat.S_ISVTX:  # As /tmp, whose users are strangers.
            return cls(-1, -1, 0o700)
        if mode & stat.S_IWOTH:
            return cls(status.st_uid, status.st_gid, 0o777)
        if mode & stat.S_IWGRP:  # With set-group-id, what SQLite makes there gets the group too.
            return cls(status.st_uid, status.st_gid, 0o770 | stat.S_ISGID)
        return cls(status.st_uid, status.st_gid, 0o700)

    @property
    def is_for_us_alone(self) -> bool:
        return self.owner in (-1, os.geteuid()) and not self.mode & 0o077

    def give_to(self, file: int | str) -> None:
        """As far as we may: only root gives a file away, and only a member picks its group."""
        status, mode = os.stat(file), self.mode
        if self.group not in (-1, status.st_gid):
            try:
                os.chown(file, -1, self.group)
            except OSError:
                # The file stays in another group, which gets no more than everyone does.
                mode = mode & ~(stat.S_ISGID | 0o070) | (mode & 0o007) << 3
        with suppress(PermissionError):  # Some file systems have one mode for all files.
            if stat.S_IMODE(status.st_mode) != mode:
                os.chmod(file, mode)
        with suppress(OSError):
            if self.owner not in (-1, status.st_uid):
                os.chown(file, self.owner, -1)
