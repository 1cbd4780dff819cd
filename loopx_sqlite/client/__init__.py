"""The single requests that can be made of a Goal, whether or not it is promoted."""

from loopx_sqlite.client.leases import LeaseClient
from loopx_sqlite.client.todos import TodoClient


class Client(LeaseClient, TodoClient):
    """One Goal's Todos and leases. Threads may share it, and it survives a fork.

    A refusal raises an `Error` and writes nothing. `OutcomeUnknown` is the exception: the change
    may have been committed, and making exactly the same call again finds out without repeating it.
    """
