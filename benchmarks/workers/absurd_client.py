"""A queue on Absurd, through its own Python SDK, one task at a time."""

import os

import absurd_sdk
import psycopg

TTL_SECONDS = 3600


class Absurd:
    def __init__(self, name):
        self._name = name
        self._database = psycopg.connect(os.environ["LOOPX_POSTGRES_DSN"], autocommit=True)
        self._app = absurd_sdk.Absurd(self._database, queue_name=name)
        self._app.register_task("task")(self._handle)
        self._handled = self._action = None

    def create(self, owners):
        self._app.create_queue()

    def connect(self, owner):
        self._owner = owner

    def close(self):
        self._database.close()

    def add(self, text):
        self._app.spawn("task", {"text": text})

    def work(self):
        self._handled = None
        self._app.work_batch(self._owner, claim_timeout=TTL_SECONDS, batch_size=1)
        return self._handled

    def with_lease(self, action):
        """Only a task's handler can renew its claim."""
        self.add("Renewed")
        self._action = action
        self.work()
        self._action = None

    def unfinished(self):
        query = f"SELECT count(*) FROM absurd.t_{self._name} WHERE state <> 'completed'"
        return self._database.execute(query).fetchone()[0]

    def _handle(self, parameters, context):
        self._handled = parameters["text"]
        if self._action:
            self._action(lambda: context.heartbeat(TTL_SECONDS))
