"""What a Python process needs to be a `Worker` of tools/peer/loopx.py."""

import json
import sys
import time
import traceback


def serve(calls):
    """Each line of input names a method of `calls`; each line of output is its result or error."""
    for line in sys.stdin:
        request = json.loads(line)
        try:
            answer = {"result": getattr(calls, request.pop("call"))(**request)}
        except Exception:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer), flush=True)


def timed(action):
    """Milliseconds, and the result, which is therefore freed after the clock stops."""
    start = time.perf_counter()
    result = action()
    return (time.perf_counter() - start) * 1000, result
