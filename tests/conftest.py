import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.isolation import public_path

__all__ = ["public_path"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

# A run that was started in the background, or under nohup, ignores these. So would its children.
for number in (
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGHUP,
    signal.SIGTSTP,
    signal.SIGTTIN,
    signal.SIGTTOU,
):
    if signal.getsignal(number) == signal.SIG_IGN:
        is_interrupt = number == signal.SIGINT
        signal.signal(number, signal.default_int_handler if is_interrupt else signal.SIG_DFL)


@pytest.fixture(autouse=True)
def _no_ambient_goals(monkeypatch, tmp_path_factory):
    """No test may find the developer's own registry, runtime root or server."""
    for name in ("LOOPX_REGISTRY", "LOOPX_GOAL_ID", "LOOPX_POSTGRES_DSN"):
        monkeypatch.delenv(name, raising=False)
    home = tmp_path_factory.getbasetemp() / "home"
    home.mkdir(exist_ok=True)
    monkeypatch.setenv("HOME", os.fspath(home))
