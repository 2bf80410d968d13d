"""A worker's queues: made when a task needs one, and tuned to what operators have ordered."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from copy import copy
from math import ceil

from kafka_retry.core.control import Control
from kafka_retry.core.decide import Outcome
from kafka_retry.core.event import FAILED, TIMED_OUT
from kafka_retry.core.holds import BROKEN, BUSY
from kafka_retry.core.overrides import parse_rate
from kafka_retry.handlers.handler import Handler
from kafka_retry.settings import Settings
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.queue import TaskQueue
from kafka_retry.worker.engine.quota import Quota

_QUEUED_TASKS = 1000
_RATE_HORIZON = 2.0  # a rate-limited handler takes in this many seconds of work
_LANES_AT_FULL_CONCURRENCY = 16
_ROOM_FOR_LANES = 10  # times that of a handler with none
_SLOW = 0.05
_IDLE_LANES_KEPT = 10_000


class Queues:
    def __init__(
        self, settings: Settings, declared: Mapping[str, Handler], control: Control, once: bool
    ) -> None:
        """With `once`, the worker waits for all that is due, unless a breaker is in the way."""
        self.active: dict[TaskQueue, None] = {}  # those with a job queued or running, in order
        self.in_hand = 0  # those jobs, other than the ones written off
        self.full: set[int] = set()  # the ids of the handlers that have no room
        self._settings, self._declared, self._control = settings, declared, control
        self.once = once
        self._handlers: dict[str, Handler] = {}  # by every name that they have
        self._by_id: dict[int, Handler] = {}
        self._queues: dict[tuple[str, str], TaskQueue] = {}
        self._quotas: dict[str, Quota] = {}
        self._rate_share = 1.0
        self._watched: Set[str] = set()  # by the poison detector
        self.reconfigure()

    def __iter__(self) -> Iterator[TaskQueue]:
        return iter(self._queues.values())

    def handler(self, name: str) -> Handler | None:
        return self._handlers.get(name)

    def handlers(self) -> list[Handler]:
        return [handler for name, handler in self._handlers.items() if name == handler.name]

    def find(self, handler: Handler, lane: str) -> TaskQueue:
        name = handler.name, lane if handler.has_lanes else ""
        if not (queue := self._queues.get(name)):
            queue = self._queues[name] = TaskQueue(handler, name[1], self._quotas[handler.name])
            self._tune(queue)
        return queue

    def reconfigure(self) -> None:
        """After a change of handlers or of live settings."""
        for name, declared in list(self._declared.items()):
            handler = self._handlers.get(name) or copy(declared)  # which `configure` cannot reach
            self._control.declare(handler.names)
            handler.configure(self._settings, self._control.overrides(name))
            self._handlers |= dict.fromkeys(handler.names, handler)
            quota = self._quotas.setdefault(name, Quota(handler.names))
            self._by_id |= dict.fromkeys(quota.ids, handler)
        self.retune()

    def retune(self, *, rate_share: float | None = None, watched: Set[str] | None = None) -> None:
        """After a change of pauses, or of this worker's part of the group."""
        self._rate_share = rate_share or self._rate_share
        self._watched = self._watched if watched is None else watched
        for queue in self:
            self._tune(queue)
        for handler in self.handlers():
            self._set_limit(handler)

    def put(self, queue: TaskQueue, job: Job, now: float, needs_key: bool = False) -> None:
        job.queued_at = now
        self.in_hand += 1
        queue.tasks += 1
        (quota := queue.quota).tasks += 1
        quota.bytes += job.size
        if quota.is_full:
            self.full.update(quota.ids)
        if needs_key:
            queue.awaiting_key[job] = None
        else:
            queue.ready.append(job)
        self.active[queue] = None

    def put_records(self, queue: TaskQueue, jobs: Sequence[Job], now: float) -> None:
        """They are outside the quota, or a busy topic would leave its retries no room."""
        for job in jobs:
            job.queued_at = now
        if jobs:
            self.in_hand += len(jobs)
            queue.tasks += len(jobs)
            queue.records.extend(jobs)
            self.active[queue] = None

    def remove_records(self, queue: TaskQueue, count: int, written_off: bool = False) -> None:
        self.in_hand -= 0 if written_off else count
        queue.tasks -= count
        if count and not queue.tasks:
            del self.active[queue]

    def stop_awaiting(self, queue: TaskQueue, job: Job) -> bool:
        """Take out a job whose key request is answered. False if it has been withdrawn since."""
        if is_there := job in queue.awaiting_key:
            del queue.awaiting_key[job]
            self.remove(queue, job)
        return is_there

    def remove(self, queue: TaskQueue, job: Job) -> None:
        self.remove_records(queue, 1, job.written_off)
        (quota := queue.quota).tasks -= 1
        quota.bytes -= job.size
        if self.full and not quota.is_full:
            self.full.difference_update(quota.ids)

    def write_off(self, job: Job) -> None:
        """Its task goes on without it. It keeps its slot, since its thread cannot be ended."""
        job.written_off = True
        self.in_hand -= 1

    def withdraw(self, queue: TaskQueue, unwanted: Callable[[Job], bool]) -> list[Job]:
        jobs = queue.withdraw(unwanted)
        for job in jobs:
            self.remove(queue, job)
        return jobs

    def record_attempt(self, queue: TaskQueue, outcome: Outcome, now: float) -> None:
        failed = outcome.name in (FAILED, TIMED_OUT)
        queue.record_attempt(failed, max(now - outcome.started_at, 1e-6), now)
        if queue.breaker:
            self._set_limit(queue.handler)

    def record_success(self, queue: TaskQueue, duration: float, now: float) -> None:
        queue.record_attempt(False, max(duration, 1e-6), now)
        self._set_limit(queue.handler)

    def room(self, id: int) -> int:
        """For the handler with this id, or 0 until it is worth reading for."""
        if not (handler := self._by_id.get(id)):
            return _QUEUED_TASKS  # its tasks are held, or dead
        quota = self._quotas[handler.name]
        return quota.room if quota.room >= quota.limit / 4 or quota.tasks <= quota.slots else 0

    def will_have_room(self, id: int) -> bool:
        return not (handler := self._by_id.get(id)) or bool(self._quotas[handler.name].limit)

    def is_paced(self, id: int) -> bool:
        if not (handler := self._by_id.get(id)) or handler.has_lanes:
            return not self.will_have_room(id)
        return self.find(handler, "").cause != BUSY

    def count_slow(self, now: float) -> None:
        for quota in self._quotas.values():
            if quota.running or quota.slow:
                quota.slow = sum(job.started_at < now - _SLOW for job in quota.running.copy())

    def must_hold_all(self, queue: TaskQueue) -> bool:
        return queue.paused or (self.once and queue.cause == BROKEN)

    def forget_idle(self, now: float) -> None:
        """Idle lanes are dropped. Those whose breaker has seen failures are kept, up to 10,000."""
        idle = [queue for queue in self if queue not in self.active and queue.opens_at <= now]
        for queue in idle:
            queue.rest(now)
            self._set_limit(queue.handler)
        idle = [queue for queue in idle if queue.handler.has_lanes]
        troubled = [queue for queue in idle if queue.breaker and queue.breaker.remembers_trouble]
        for queue in set(idle).difference(troubled[-_IDLE_LANES_KEPT:]):
            del self._queues[queue.handler.name, queue.lane]

    def exhausted(self) -> list[str]:
        """The handlers whose every slot has a hung attempt. Any thread may ask."""
        hung: Counter[str] = Counter()
        slots = {}
        for queue in self.active.copy():
            hung[queue.handler.name] += sum(job.written_off for job in queue.running.copy())
            has_lanes = queue.handler.has_lanes
            slots[queue.handler.name] = queue.quota.most_running if has_lanes else queue.slots
        return sorted(name for name in slots if hung[name] >= slots[name])

    def open_breakers(self) -> list[tuple[str, str]]:
        return sorted(name for name, q in self._queues.items() if q.breaker and q.breaker.rate)

    def _set_limit(self, handler: Handler) -> None:
        quota, slots = self._quotas[handler.name], handler.in_force.concurrency
        if handler.has_lanes:
            quota.slots = slots * _LANES_AT_FULL_CONCURRENCY
            is_shut, depth = (
                self._control.is_paused(handler.name, ""),
                _ROOM_FOR_LANES * _QUEUED_TASKS,
            )
        else:
            queue, quota.slots = self.find(handler, ""), slots
            is_shut = self.must_hold_all(queue)
            depth = ceil(min(queue.rate * _RATE_HORIZON, _QUEUED_TASKS))
        quota.limit = 0 if is_shut else quota.slots + depth
        (self.full.update if quota.is_full else self.full.difference_update)(quota.ids)

    def _tune(self, queue: TaskQueue) -> None:
        paused = self._control.is_paused(queue.handler.name, queue.lane)
        rate = queue.handler.in_force.rate
        if own := self._control.lane_rate(queue.handler.name, queue.lane):
            with suppress(ValueError):  # from a later version
                rate = parse_rate(own)
        queue.tune(paused, rate * self._rate_share, queue.handler.name in self._watched)
