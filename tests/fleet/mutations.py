"""Safeguards that can be taken out of the fleet's agents, to show that the checker notices."""

import fcntl
import sys

from loopx_sqlite.contract import lock
from loopx_sqlite.leases import acquisition
from loopx_sqlite.leases.facts import Facts


def no_kernel_lock(patch):
    patch(fcntl, "flock", lambda *_: None)
    # A second line of defence, which would leave the fault too rare to be met in seconds.
    patch(lock._Turn, "has_lock_file", lambda turn: True)


def unregistered_holders_keep_nobody_out(patch):
    every = Facts.unreleased_leases
    patch(Facts, "unreleased_leases", lambda f: [x for x in every(f) if x.owner in f.agents])


def overtaken_leases_come_back(patch):
    patch(acquisition, "_overtaken", lambda *_: [])
    patch(Facts, "is_superseded_by", lambda *_: False)


def detached_children_are_left(patch):
    if sys.argv[1:3] == ["task-lease", "run"]:
        patch(sys, "argv", [*sys.argv[:3], "--leave-detached", *sys.argv[3:]])


def apply(name):
    def patch(target, attribute, replacement):
        assert hasattr(target, attribute), f"{attribute} is gone, so this mutation does nothing"
        setattr(target, attribute, replacement)

    globals()[name](patch)
