"""A new workbench for one test: on the stand-in or, with NOKV_LIVE set, on a real server too."""

import os
import sys
from functools import cache
from pathlib import Path

from loopx_sqlite.nokv.sdk import Settings
from tests.nokv.stand_in import nokv as stand_in

HERE = Path(__file__).parent
SECRET = "s3cr3t-key"
LIVE = bool(os.environ.get("NOKV_LIVE") or os.environ.get("NOKV_LIVE_SERVE"))

_AMBIENT = {name: value for name, value in os.environ.items() if name.startswith("LOOPX_NOKV_")}


class Server:
    """`environment` gives another process the same SDK, server and workbench."""

    def __init__(self, client, workbench, settings, sdk_directory):
        self.client, self.workbench = client, workbench
        incarnation = client.create_workspace(workbench)["workspace_incarnation_id"]
        self.identity = f"nokv:{workbench}:{incarnation}"
        search_path = filter(None, [os.fspath(sdk_directory), os.environ.get("PYTHONPATH")])
        self.environment = settings | {
            "LOOPX_NOKV_WORKBENCH": workbench,
            "PYTHONPATH": os.pathsep.join(search_path),
        }

    def stored(self, path):
        """The body and generation at `path`, or None."""
        try:
            answer = self.client.read(self.workbench, path)
        except FileNotFoundError:
            return None
        return answer["bytes"], answer["metadata"]["generation"]


class StandIn(Server):
    def __init__(self, directory, monkeypatch):
        self.directory = directory
        directory.mkdir()
        monkeypatch.setitem(sys.modules, "nokv", stand_in)
        for name in _AMBIENT:
            monkeypatch.delenv(name, raising=False)
        settings = {
            "LOOPX_NOKV_ROOT_ID": "1" * 32,
            "LOOPX_NOKV_ETCD_ENDPOINTS": os.fspath(directory),
            "LOOPX_NOKV_S3_BUCKET": "bucket",
            "LOOPX_NOKV_S3_ACCESS_KEY_ID": f"id-of-{SECRET}",
            "LOOPX_NOKV_S3_SECRET_ACCESS_KEY": SECRET,
        }
        client = Settings(settings | {"LOOPX_NOKV_WORKBENCH": "wb"}).connect()
        super().__init__(client, "wb", settings, HERE / "stand_in")

    def state(self):
        return stand_in.server(self.directory)

    def inject(self, *faults):
        with self.state() as state:
            state.faults += faults

    def deliver_late_writes(self):
        with self.state() as state:
            stand_in.deliver(state)

    def overwrite(self, path, body, generation):
        with self.state() as state:
            state.workbenches[self.workbench].values[path] = body, generation


class Live(Server):
    """The server that the LOOPX_NOKV_ variables name. NoKV keeps the workbenches for good."""

    def __init__(self, directory, monkeypatch):
        monkeypatch.syspath_prepend(HERE / "fenced")
        super().__init__(_live_client(), f"test-{os.urandom(8).hex()}", _AMBIENT, HERE / "fenced")


@cache
def _live_client():
    return live_settings().connect()


def live_settings():
    return Settings(_AMBIENT | {"LOOPX_NOKV_WORKBENCH": "unused"})


KINDS = {"nokv": StandIn} | ({"nokv_live": Live} if LIVE else {})
