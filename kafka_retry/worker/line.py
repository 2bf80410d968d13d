"""The queue of due tasks of one handler, or of one of its lanes."""

import threading
from collections import deque
from collections.abc import Callable
from itertools import islice
from math import inf

from kafka_retry.core.admit import BROKEN, BUSY, PAUSED, RATE_LIMITED, Share
from kafka_retry.core.breaker import Breaker
from kafka_retry.handlers.handler import Handler
from kafka_retry.worker.partition import Job

_RATE_HORIZON = 2.0  # seconds of work that a rate-limited line takes in
_RATE_SLACK = 0.05  # which a late start may make up for


class Lanes:
    """What all the lanes of a handler have between them."""

    def __init__(self, share: Share) -> None:
        self.share = share
        self.running: set[Job] = set()


class Line:
    """The engine appends to `ready`. Executors, on other threads, move jobs on to `running`."""

    def __init__(self, handler: Handler, lane: str, share: Share, lanes: Lanes | None) -> None:
        self.handler, self.lane, self.share = handler, lane, share
        self.shares = (share, lanes.share) if lanes else (share,)
        self.ready: deque[Job] = deque()
        self.running: set[Job] = set()
        self.breaker = Breaker() if handler.has_breaker else None
        self.paused = False
        self.gated = False  # whether only cleared jobs may start
        self.rate_limit = inf  # this worker's part of the group's
        self.rate = inf  # the lower of that and the breaker's
        self._lanes = lanes
        self._started_at = -inf
        self._lock = threading.Lock()

    def set_rate(self) -> None:
        self.rate = min(self.rate_limit, (self.breaker and self.breaker.rate) or inf)

    @property
    def opens_at(self) -> float:
        """When the rate allows the next start."""
        return self._started_at + 1 / self.rate

    @property
    def queue_limit(self) -> float:
        return 0 if self.paused else max(self.rate * _RATE_HORIZON, 1)

    def refusal(self, now: float) -> str | None:
        """Why one more task must be held, if it must."""
        if (self.paused or self.rate < inf) and len(self.ready) >= self.queue_limit:
            return self.cause
        for share in self.shares:
            if share.full and share.overflows(now):
                return BUSY
        return None

    @property
    def cause(self) -> str:
        """What its tasks are waiting for."""
        if self.paused or self.rate == inf:
            return PAUSED if self.paused else BUSY
        return BROKEN if self.rate < self.rate_limit else RATE_LIMITED

    def can_start(self, now: float) -> bool:
        try:
            if self.paused or (self.gated and not self.ready[0].cleared):
                return False
        except IndexError:
            return False
        lanes = self._lanes
        return (
            bool(self.ready)
            and len(self.running) < self.share.slots
            and (self.rate == inf or now >= self.opens_at)
            and (lanes is None or len(lanes.running) < lanes.share.slots)
        )

    def take(self, now: float) -> Job | None:
        with self._lock:
            if not self.can_start(now):
                return None
            job = self.ready.popleft()
            job.started_at = now
            self.running.add(job)
            if self.rate < inf:
                on_time = now - self.opens_at < _RATE_SLACK
                self._started_at = self.opens_at if on_time else now
        if self._lanes:
            self._lanes.running.add(job)
        return job

    def done(self, job: Job) -> None:
        self.running.discard(job)
        if self._lanes:
            self._lanes.running.discard(job)

    def first(self, count: int) -> list[Job]:
        with self._lock:
            return list(islice(self.ready, count))

    def put_first(self, job: Job) -> bool:
        with self._lock:
            if found := job in self.ready:
                self.ready.remove(job)
                self.ready.appendleft(job)
        return found

    def withdraw(self, unwanted: Callable[[Job], bool], keep: float = inf) -> list[Job]:
        """Take back jobs that have not started: the unwanted, and all after the first `keep`."""
        withdrawn: list[Job] = []
        kept: deque[Job] = deque()
        with self._lock:
            for job in self.ready:
                (withdrawn.append if unwanted(job) or len(kept) >= keep else kept.append)(job)
            self.ready = kept
        return withdrawn
