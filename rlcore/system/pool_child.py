"""A pool process: a pickled call in, one JSON line of outcome out."""

import faulthandler
import json
import os
import pickle
import resource
import signal
import sys
from importlib import import_module

from rlcore.errors import UserError


def serve(module_name: str, memory_bytes: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends us
    # The pipes move off the standard streams, which any library or subprocess may use.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    module = import_module(module_name)
    if memory_bytes and sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    print(json.dumps(["ok"]), file=replies, flush=True)
    while requests.peek(1):
        function, arguments, seconds = pickle.load(requests)
        # The parent keeps the time. This ends a stuck process whose parent was killed, and unlike
        # an alarm it leaves SIGALRM to the code that we call.
        faulthandler.dump_traceback_later(seconds + 5, exit=True, file=nowhere)
        try:
            outcome = ["ok", getattr(module, function)(*arguments)]
        except MemoryError:
            outcome = ["memory"]
        except UserError as error:
            outcome = ["refused", str(error)]
        except Exception as error:
            outcome = ["error", f"{type(error).__name__}: {error}"[:300]]
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(outcome), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
    os._exit(0)  # the parent is gone, and a thread that a user's code started must not keep us
