"""One handler's queue of due tasks, which is its bounded share of the worker."""

from collections import deque
from collections.abc import Callable

from kafka_retry.handlers.handler import Handler
from kafka_retry.worker.partition import Job

_QUEUED_TASKS = 1000
_BYTES = 32 * 1024 * 1024


class Line:
    """The engine appends to `ready`. Executors, on other threads, move jobs on to `running`."""

    def __init__(self, handler: Handler, patience: float) -> None:
        self.handler = handler
        self.ready: deque[Job] = deque()
        self.running: set[Job] = set()
        self.bytes = 0  # of both
        self._capacity = _QUEUED_TASKS + handler.concurrency
        self._patience = patience
        self._behind_since: float | None = None

    @property
    def full(self) -> bool:
        return len(self.ready) >= self._capacity or self.bytes >= _BYTES

    def overflows(self, now: float) -> bool:
        """Whether more tasks must be held.

        A full line first makes the worker stop reading, which is cheap. But other handlers'
        tasks may be unread behind it, so that lasts only for `patience`, until it has emptied.
        """
        if not self.full:
            if not self.ready:
                self._behind_since = None
            return False
        if self._behind_since is None:
            self._behind_since = now
        return now - self._behind_since >= self._patience

    def take(self, now: float) -> Job | None:
        try:
            job = self.ready.popleft()
        except IndexError:
            return None
        job.started_at = now
        self.running.add(job)
        return job

    def withdraw(self, unwanted: Callable[[Job], bool]) -> list[Job]:
        """Take back jobs that have not started. Each pop is atomic, so none is in two hands."""
        queued = []
        try:
            while True:
                queued.append(self.ready.pop())
        except IndexError:
            queued.reverse()
        withdrawn: list[Job] = []
        for job in queued:
            (withdrawn.append if unwanted(job) else self.ready.append)(job)
        self.bytes -= sum(job.size for job in withdrawn)
        return withdrawn

    def waiting_since(self) -> float | None:
        try:
            return self.ready[0].queued_at
        except IndexError:
            return None
