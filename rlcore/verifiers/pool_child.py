"""A pool process: one JSON line of arguments in, one JSON line of outcome out."""

import json
import math
import resource
import signal
import sys
from importlib import import_module


def serve(module: str, seconds: float, memory_bytes: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends us
    replies, sys.stdout = sys.stdout, sys.stderr
    handle = import_module(module).handle
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    print(json.dumps(["ok"]), file=replies, flush=True)
    for line in sys.stdin:
        # The parent keeps the time. This alarm ends a stuck process whose parent was killed.
        signal.alarm(math.ceil(seconds) + 5)
        try:
            outcome = ["ok", handle(*json.loads(line))]
        except MemoryError:
            outcome = ["memory"]
        except Exception as error:
            outcome = ["error", f"{type(error).__name__}: {error}"[:300]]
        signal.alarm(0)
        print(json.dumps(outcome), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
