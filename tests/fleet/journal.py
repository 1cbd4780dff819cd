"""One file in which every process of the fleet notes what it did, and what it was told.

Appends are atomic, so the order of the lines is their order in real time, whatever any clock says.
A request is noted before it is sent, and its answer after it has come.
"""

import json
import os
import time
from contextlib import suppress


def note(path, event, **fields):
    # The newline comes first, so that a line that a kill cut short does not spoil the next.
    line = "\n" + json.dumps({"event": event, "at": round(time.monotonic(), 3), **fields})
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
    try:
        os.write(descriptor, line.encode())
    finally:
        os.close(descriptor)


def read(path):
    """Every whole note, each with its `line` number."""
    notes = []
    with open(path) as file:
        for number, line in enumerate(file, 1):
            with suppress(ValueError):
                notes.append(json.loads(line) | {"line": number})
    return notes
