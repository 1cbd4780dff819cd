"""Runs in LoopX's Python, and calls its entry point once for each line. See `WarmCommand`."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout

from loopx.entrypoint import main

for line in sys.stdin:
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        try:
            status = main(json.loads(line)["arguments"])
        except SystemExit as stop:
            status = stop.code
    print(json.dumps({"result": [status, stdout.getvalue(), stderr.getvalue()]}), flush=True)
