"""One handler's queue of due tasks, which is its bounded share of the worker."""

import threading
from collections import deque
from collections.abc import Callable
from itertools import islice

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
        self.gated = False  # whether only cleared jobs may start
        self._lock = threading.Lock()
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

    @property
    def startable(self) -> bool:
        try:
            return self.ready[0].cleared or not self.gated
        except IndexError:
            return False

    def take(self, now: float) -> Job | None:
        with self._lock:
            if not self.startable:
                return None
            job = self.ready.popleft()
        job.started_at = now
        self.running.add(job)
        return job

    def first(self, count: int) -> list[Job]:
        with self._lock:
            return list(islice(self.ready, count))

    def put_first(self, job: Job) -> bool:
        with self._lock:
            if found := job in self.ready:
                self.ready.remove(job)
                self.ready.appendleft(job)
        return found

    def withdraw(self, unwanted: Callable[[Job], bool]) -> list[Job]:
        """Take back jobs that have not started."""
        with self._lock:
            withdrawn = [job for job in self.ready if unwanted(job)]
            self.ready = deque(job for job in self.ready if not unwanted(job))
        self.bytes -= sum(job.size for job in withdrawn)
        return withdrawn
