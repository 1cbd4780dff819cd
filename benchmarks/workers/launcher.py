"""Times whole commands. It is small, because a child's peak memory starts at its parent's."""

import json
import os
import sys
import time

for line in sys.stdin:
    request = json.loads(line)
    command, log = request["command"], request["log"]
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    start = time.perf_counter()
    _, status, usage = os.wait4(
        os.posix_spawn(command[0], command, os.environ, file_actions=streams), 0
    )
    answer = {"result": [(time.perf_counter() - start) * 1000, usage.ru_maxrss / 1024]}
    if status:
        with open(log, errors="replace") as output:
            answer = {"error": f"{command} failed: {output.read(2000)}"}
    print(json.dumps(answer), flush=True)
