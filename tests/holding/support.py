"""What the tests of holds share."""

from loopx_sqlite import OutcomeUnknown


def hold(project, todo_id="todo_work", **options):
    defaults = {"owner": "agent-a", "idempotency_key": "execution-a", "ttl_seconds": 600}
    return project.goal.hold(todo_id, **defaults | options)


def actions(project):
    return [event.action for event in reversed(project.goal.history("todo_work"))]


def status(project):
    return project.goal.inspect("todo_work").status


def intercept(project, action, instead):
    """`instead(send, count)` stands between the hold and the Goal. Returns the requests made."""
    real, requests = getattr(project.goal, action), []

    def call(*arguments, **options):
        requests.append((arguments, options))
        return instead(lambda: real(*arguments, **options), len(requests))

    setattr(project.goal, action, call)
    return requests


def lose_first_response(send, count):
    result = send()
    if count == 1:
        raise OutcomeUnknown("commit_outcome_unknown", "the response was lost")
    return result
