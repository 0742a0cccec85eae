"""Runs a command, and ends its whole process group once the command or the given parent has ended.

It is run as a script, in a group of its own: `python -I -S tether.py PARENT_PID COMMAND...`. It is for
programs that are not ours, which may ignore a closed input or leave children behind.
"""

import os
import signal
import subprocess
import sys
import threading
import time


def main(parent: int, command: list[str]) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.killpg(0, signal.SIGTERM)
        time.sleep(2)
        os.killpg(0, signal.SIGKILL)

    signal.signal(signal.SIGTERM, lambda *_: None)  # the command gets it too, and may take a moment
    try:
        with subprocess.Popen(command):
            threading.Thread(target=watch, daemon=True).start()
    except OSError as error:
        print(f"Its command cannot be run: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
