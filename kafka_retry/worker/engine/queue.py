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
from kafka_retry.worker.engine.partition import Partition
from kafka_retry.worker.engine.quota import Quota

_RATE_SLACK = 0.05  # a start that is less late than this does not delay the next one
_LANE_HORIZON = 1.0  # a lane takes in this many seconds of work
LANE_LEEWAY = 3  # or this many times more, of tasks that come back from a hold
_GUESSED_DURATION = 0.01
# Attempts are at their slowest while the worker reads a backlog. A task that comes back too soon
# costs one more write, but one that comes back too late leaves its lane's threads idle.
_OPTIMISM = 2


class TaskQueue:
    """The engine appends to `ready` and `records`. Executors move jobs on to `running`."""

    def __init__(self, handler: Handler, lane: str, quota: Quota) -> None:
        self.handler, self.lane, self.quota = handler, lane, quota
        self.awaiting_key: dict[Job, None] = {}
        self.ready: deque[Job] = deque()
        self.records: deque[Job] = deque()  # of its topics, which have had no attempt
        self.running: dict[Job, None] = {}  # in the order of their starts
        self.tasks = 0  # those, and any whose end the engine has yet to hear of
        self.slots = 1
        self.breaker = Breaker() if handler.has_breaker else None
        self.paused = False
        self.rate = inf  # the lower of the limit and the breaker's
        self.last_start = 0.0
        self._rate_limit = inf  # this worker's part of the group's
        self._only_cleared = False
        self._is_lane = handler.has_lanes
        self._paced_from = -inf  # the last start, or the time that the rate had set for it
        self._duration = 0.0  # of recent attempts, on average
        self._last_place = 0.0
        self._took_a_task = False
        self._lock = threading.Lock()

    @property
    def waiting(self) -> int:
        return len(self.awaiting_key) + len(self.ready)

    def tune(self, paused: bool, rate: float, only_cleared: bool) -> None:
        self.slots = self.handler.in_force.concurrency
        self.paused, self._only_cleared = paused, only_cleared
        self._rate_limit = rate
        self._set_rate()

    def record_attempt(self, failed: bool, duration: float, now: float) -> None:
        self._duration += (duration - self._duration) / 20 if self._duration else duration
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
    def cause(self) -> str:
        """What its tasks are waiting for."""
        if self.paused or self.rate == inf:
            return PAUSED if self.paused else BUSY
        return BROKEN if self.rate < self._rate_limit else RATE_LIMITED

    def lane_depth(self, now: float) -> float:
        """How many jobs may wait in a lane. Its handler's other lanes need the rest of the room."""
        if not self._duration and self.quota.tasks > self.quota.limit / 2:
            return self.slots
        free_slots = self.slots - len(self.running) if self.rate == inf else 0
        return max(self._pace(now) * _LANE_HORIZON, free_slots, 1)

    def next_place(self, now: float) -> float | None:
        """When a task that is held now should be back, if the lane's pace is known.

        Each comes back before its turn, so it is held once or twice, and they keep their order.
        """
        is_steady = self._duration and self._oldest_age(now) < 4 * self._duration + 0.1
        if self.cause != RATE_LIMITED and not (is_steady and self.cause == BUSY):
            return None
        pace = min(self.rate, _OPTIMISM * self._pace(now))
        self._last_place = max(self._last_place, now + self.waiting / pace) + 1 / pace
        return self._last_place - 1.5 * _LANE_HORIZON

    def has_room(self, now: float) -> bool:
        """For one more attempt."""
        return not (
            self.paused
            or len(self.running) >= self.slots
            or (self.rate != inf and now < self.opens_at)
            or (self._is_lane and not self.quota.has_slot(not self.running))
        )

    def can_start(self, now: float) -> bool:
        return self._next_line(now) is not None

    def take(self, now: float) -> Job | None:
        """None too if another thread is at the queue, and so will see to it.

        Waiting for that thread would start a convoy, in which each start costs a switch of threads.
        """
        if not self._lock.acquire(False):
            return None
        try:
            if (line := self._next_line(now)) is None:
                return None
            job, self._took_a_task = line.popleft(), line is self.ready
            job.started_at = self.last_start = now
            self.running[job] = None
            if self.rate < inf:
                on_time = now - self.opens_at < _RATE_SLACK
                self._paced_from = self.opens_at if on_time else now
        finally:
            self._lock.release()
        if self._is_lane:
            self.quota.running.add(job)
        return job

    def done(self, job: Job) -> None:
        self.running.pop(job, None)
        if self._is_lane:
            self.quota.running.discard(job)

    def jobs(self) -> list[Job]:
        with self._lock:
            return [*self.awaiting_key, *self.ready, *self.records, *self.running.copy()]

    def first(self, count: int) -> list[Job]:
        with self._lock:
            return list(islice(self.ready, count))

    def fronts(self, count: int) -> list[Job]:
        """The first of its tasks, and of its records."""
        with self._lock:
            return [*islice(self.ready, count), *islice(self.records, count)]

    def put_first(self, job: Job) -> bool:
        with self._lock:
            for line in self.ready, self.records:
                if job in line:
                    line.remove(job)
                    line.appendleft(job)
                    return True
        return False

    def put_last(self, jobs: list[Job]) -> None:
        with self._lock:
            for line in self.ready, self.records:
                for job in filter(line.__contains__, jobs):
                    line.remove(job)
                    line.append(job)

    def withdraw_records(self, partition: Partition) -> int:
        with self._lock:
            before = self.records
            self.records = deque(job for job in before if job.partition is not partition)
            return len(before) - len(self.records)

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

    def _next_line(self, now: float) -> deque[Job] | None:
        """Tasks and records take turns, so that neither starves the other."""
        if not self.has_room(now):
            return None
        ready, records = self.ready, self.records
        if self._only_cleared:
            try:
                return next((line for line in (ready, records) if line and line[0].cleared), None)
            except IndexError:  # another thread took the last job
                return None
        return (records if records and (self._took_a_task or not ready) else ready) or None

    def _pace(self, now: float) -> float:
        """Attempts a second."""
        duration = max(self._duration or _GUESSED_DURATION, self._oldest_age(now) / 2)
        return min(self.rate, self.slots / duration)

    def _oldest_age(self, now: float) -> float:
        return next((now - job.started_at for job in self.running.copy()), 0.0)

    def _set_rate(self) -> None:
        self.rate = min(self._rate_limit, (self.breaker and self.breaker.rate) or inf)
