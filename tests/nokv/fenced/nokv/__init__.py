"""The real SDK, posing as 0.11.1 if it is older, so that tests can run against a 0.11.0 server.

Put this directory on PYTHONPATH, ahead of the SDK. The added fence is a check and then a write,
where the real one is atomic. It is no protection, and belongs in no deployment.
"""

from pkgutil import extend_path

__path__ = extend_path(__path__, __name__)

from nokv import _native

__version__ = "0.11.1"
API_VERSION = 1
RoutingConfig, ObjectStoreConfig = _native.RoutingConfig, _native.ObjectStoreConfig

if hasattr(_native, "WorkspaceIncarnationMismatch"):
    Client, WorkspaceIncarnationMismatch = _native.Client, _native.WorkspaceIncarnationMismatch
else:

    class WorkspaceIncarnationMismatch(RuntimeError):
        def __init__(self, expected):
            super().__init__("the workbench has another incarnation")
            self.expected = expected

    class Client:
        def __init__(self, *arguments, **options):
            self._client = _native.Client(*arguments, **options)

        def __getattr__(self, name):
            return getattr(self._client, name)

        def publish_bytes(
            self, workbench, *rest, expected_workspace_incarnation_id=None, **options
        ):
            if expected_workspace_incarnation_id not in (None, self._incarnation(workbench)):
                raise WorkspaceIncarnationMismatch(expected_workspace_incarnation_id)
            return self._client.publish_bytes(workbench, *rest, **options)

        def _incarnation(self, workbench):
            cursor = None
            while True:
                page = self._client.find_workspaces(cursor=cursor)
                for item in page["workspaces"]:
                    if item["workspace"]["workbench"] == workbench:
                        return item["workspace"]["workspace_incarnation_id"]
                if not (cursor := page["next_cursor"]):
                    return None
