"""The queue of due tasks of one handler, or of one of its lanes."""

import threading
from collections import deque
from collections.abc import Callable
from itertools import islice
from math import inf

from kafka_retry.core.breaker import Breaker
from kafka_retry.core.holds import BROKEN, BUSY, PAUSED, RATE_LIMITED
from kafka_retry.handlers.handler import Handler
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.quota import Quota

_RATE_HORIZON = 2.0  # a rate-limited queue takes in this many seconds of work
_RATE_SLACK = 0.05  # a start that is less late than this does not delay the next one
_LANES_AT_FULL_CONCURRENCY = 16


class AllLanes:
    """What the lanes of one handler have between them."""

    def __init__(self, quota: Quota) -> None:
        self.quota = quota
        self.running: set[Job] = set()


class TaskQueue:
    """The engine appends to `ready`. Executors, on other threads, move jobs on to `running`."""

    def __init__(self, handler: Handler, lane: str, quota: Quota, lanes: AllLanes | None) -> None:
        self.handler, self.lane, self.quota = handler, lane, quota
        self.quotas = (quota, lanes.quota) if lanes else (quota,)
        self.awaiting_key: dict[Job, None] = {}
        self.ready: deque[Job] = deque()
        self.running: dict[Job, None] = {}  # in the order of their starts
        self.breaker = Breaker() if handler.has_breaker else None
        self.paused = False
        self.rate = inf  # the lower of the limit and the breaker's
        self._rate_limit = inf  # this worker's part of the group's
        self._only_cleared = self._patient = False
        self._lanes = lanes
        self.last_start = 0.0
        self._paced_from = -inf  # the last start, or the time that the rate had set for it
        self._lock = threading.Lock()

    @property
    def waiting(self) -> int:
        return len(self.awaiting_key) + len(self.ready)

    def tune(self, paused: bool, rate_share: float, only_cleared: bool, patient: bool) -> None:
        """A `patient` queue lets its tasks wait here for the rate, instead of on hold."""
        self._patient = patient
        in_force = self.handler.in_force
        self.quotas[-1].slots = in_force.concurrency * _LANES_AT_FULL_CONCURRENCY
        self.quota.slots = in_force.concurrency
        self.paused, self._only_cleared = paused, only_cleared
        self._rate_limit = in_force.rate * rate_share
        self._set_rate()

    def record_attempt(self, failed: bool, now: float) -> None:
        if self.breaker:
            self.breaker.record(failed, now)
            self._set_rate()

    def rest(self, now: float) -> None:
        """It has no job queued or running."""
        if self.breaker:
            self.breaker.close_if_idle(now)
            self._set_rate()

    @property
    def opens_at(self) -> float:
        """When the rate allows the next start."""
        return self._paced_from + 1 / self.rate

    @property
    def longest(self) -> float:
        """How many jobs may wait here, as far as a pause or a rate is concerned."""
        if self.paused:
            return 0
        waits_here = self._patient and self.cause == RATE_LIMITED
        return inf if waits_here else max(self.rate * _RATE_HORIZON, 1)

    @property
    def is_too_long(self) -> bool:
        """As after a pause or a lower rate. `refusal` lets a fractional limit be passed by one."""
        return bool(self.ready) if self.paused else len(self.ready) > self.longest + 1

    def refusal(self, now: float, is_paced: bool = True) -> str | None:
        """Why one more task must be held, if it must. Pauses and rates apply if it `is_paced`."""
        if is_paced and (self.paused or self.rate < inf) and self.waiting >= self.longest:
            return self.cause
        for quota in self.quotas:
            if quota.full and quota.overflows(now):
                return BUSY
        return None

    @property
    def cause(self) -> str:
        """What its tasks are waiting for."""
        if self.paused or self.rate == inf:
            return PAUSED if self.paused else BUSY
        return BROKEN if self.rate < self._rate_limit else RATE_LIMITED

    def can_start(self, now: float) -> bool:
        try:
            if self.paused or (self._only_cleared and not self.ready[0].cleared):
                return False
        except IndexError:  # another thread took the last job
            return False
        lanes = self._lanes
        return (
            bool(self.ready)
            and len(self.running) < self.quota.slots
            and (self.rate == inf or now >= self.opens_at)
            and (lanes is None or len(lanes.running) < lanes.quota.slots)
        )

    def take(self, now: float) -> Job | None:
        with self._lock:
            if not self.can_start(now):
                return None
            job = self.ready.popleft()
            job.started_at = self.last_start = now
            self.running[job] = None
            if self.rate < inf:
                on_time = now - self.opens_at < _RATE_SLACK
                self._paced_from = self.opens_at if on_time else now
        if self._lanes:
            self._lanes.running.add(job)
        return job

    def done(self, job: Job) -> None:
        self.running.pop(job, None)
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

    def put_last(self, jobs: list[Job]) -> None:
        with self._lock:
            for job in filter(self.ready.__contains__, jobs):
                self.ready.remove(job)
                self.ready.append(job)

    def withdraw(self, unwanted: Callable[[Job], bool]) -> list[Job]:
        """Take back the unwanted ones of the jobs that have not started."""
        withdrawn: list[Job] = []
        kept: deque[Job] = deque()
        with self._lock:
            for job in self.ready:
                (withdrawn.append if unwanted(job) else kept.append)(job)
            self.ready = kept
        for job in list(filter(unwanted, self.awaiting_key)):
            del self.awaiting_key[job]
            withdrawn.append(job)
        return withdrawn

    def _set_rate(self) -> None:
        self.rate = min(self._rate_limit, (self.breaker and self.breaker.rate) or inf)
