"""A wake-up from one thread to another."""

import threading
from contextlib import suppress


class Bell:
    """Cheaper than `threading.Event`."""

    __slots__ = ("_silent",)

    def __init__(self) -> None:
        self._silent = threading.Lock()
        self._silent.acquire()

    def ring(self) -> None:
        if self._silent.locked():
            with suppress(RuntimeError):  # another thread rang first
                self._silent.release()

    def wait(self, timeout: float) -> None:
        """Until it rings, if it has not since the last wait."""
        self._silent.acquire(timeout=timeout)
