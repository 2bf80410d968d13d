"""Runs a command, and stops it when its parent is gone, however that ended.

Usage: guard.py PARENT_PID COMMAND...
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress


def main(parent: int, command: list[str]) -> int:
    stop_requested = []
    signal.signal(signal.SIGTERM, lambda *_: stop_requested.append(True))
    child = subprocess.Popen(command)
    while os.getppid() == parent and not stop_requested:
        with suppress(subprocess.TimeoutExpired):
            return child.wait(0.1)
    child.terminate()
    with suppress(subprocess.TimeoutExpired):
        return child.wait(10)
    child.kill()
    return child.wait()


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
