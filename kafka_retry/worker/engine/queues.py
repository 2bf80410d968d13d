"""A worker's queues: made when a task needs one, and tuned to what operators have ordered."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from math import inf

from kafka_retry.core.control import Control
from kafka_retry.handlers.handler import Handler
from kafka_retry.settings import Settings
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.queue import AllLanes, TaskQueue
from kafka_retry.worker.engine.quota import Quota

_QUEUED_TASKS = 1000
_BYTES = 32 * 1024 * 1024
_PATIENCE = 1.0  # for how long one handler may stop the reading of others' tasks
_LANE_QUEUED_TASKS = 100
_LANE_PATIENCE = 0.02  # shorter, since thousands of lanes could each take their turn
_IDLE_LANES_KEPT = 10_000


class Queues:
    def __init__(
        self, settings: Settings, declared: Mapping[str, Handler], control: Control, patient: bool
    ) -> None:
        self.active: dict[TaskQueue, None] = {}  # those with a job queued or running, in order
        self.in_hand = 0  # those jobs, other than the ones written off
        self._settings, self._declared, self._control = settings, declared, control
        self._patient = patient
        self._handlers: dict[str, Handler] = {}  # by every name that they have
        self._queues: dict[tuple[str, str], TaskQueue] = {}
        self._lanes: dict[str, AllLanes] = {}
        self._full: set[Quota] = set()
        self._rate_share = 1.0
        self._only_cleared = False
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
            queue = self._queues[name] = self._new_queue(handler, name[1])
            self._tune(queue)
        return queue

    def reconfigure(self) -> None:
        """After a change of handlers or of live settings."""
        for name, declared in list(self._declared.items()):
            handler = self._handlers.get(name) or copy(declared)  # which `configure` cannot reach
            self._control.declare(handler.names)
            handler.configure(self._settings, self._control.overrides(name))
            self._handlers |= dict.fromkeys(handler.names, handler)
        self.retune()

    def retune(self, *, rate_share: float | None = None, only_cleared: bool | None = None) -> None:
        """After a change of pauses, or of this worker's part of the group."""
        self._rate_share = rate_share or self._rate_share
        self._only_cleared = self._only_cleared if only_cleared is None else only_cleared
        for queue in self:
            self._tune(queue)

    def put(self, queue: TaskQueue, job: Job, now: float, needs_key: bool = False) -> None:
        job.queued_at = now
        self.in_hand += 1
        for quota in queue.quotas:
            quota.add(job.size, now)
            if quota.full:
                self._full.add(quota)
        if needs_key:
            queue.awaiting_key[job] = None
        else:
            queue.ready.append(job)
        self.active[queue] = None

    def stop_awaiting(self, queue: TaskQueue, job: Job) -> bool:
        """Take out a job whose key request is answered. False if it has been withdrawn since."""
        if is_there := job in queue.awaiting_key:
            del queue.awaiting_key[job]
            self.remove(queue, job)
        return is_there

    def remove(self, queue: TaskQueue, job: Job) -> None:
        self.in_hand -= not job.written_off
        for quota in queue.quotas:
            quota.remove(job.size)
        if not queue.quota.tasks:
            del self.active[queue]

    def write_off(self, job: Job) -> None:
        """Its task goes on without it. It keeps its slot, since its thread cannot be ended."""
        job.written_off = True
        self.in_hand -= 1

    def withdraw(self, queue: TaskQueue, unwanted: Callable[[Job], bool]) -> list[Job]:
        jobs = queue.withdraw(unwanted)
        for job in jobs:
            self.remove(queue, job)
        return jobs

    def stop_reading(self, now: float) -> bool:
        if self._full:
            self._full = {quota for quota in self._full if quota.full}
        return any(quota.stops_reading(now) for quota in self._full)

    def forget_idle(self, now: float) -> None:
        """Idle queues are dropped. Those whose breaker has seen failures are kept, up to 10,000."""
        idle = [queue for queue in self if queue not in self.active and queue.opens_at <= now]
        for queue in idle:
            queue.rest(now)
        troubled = [queue for queue in idle if queue.breaker and queue.breaker.remembers_trouble]
        for queue in set(idle).difference(troubled[-_IDLE_LANES_KEPT:]):
            del self._queues[queue.handler.name, queue.lane]

    def exhausted(self) -> list[str]:
        """The handlers whose every slot has a hung attempt. Any thread may ask."""
        hung: Counter[str] = Counter()
        slots = {}
        for queue in self.active.copy():
            hung[queue.handler.name] += sum(job.written_off for job in queue.running.copy())
            slots[queue.handler.name] = queue.quotas[-1].slots
        return sorted(name for name in slots if hung[name] >= slots[name])

    def open_breakers(self) -> list[tuple[str, str]]:
        return sorted(name for name, q in self._queues.items() if q.breaker and q.breaker.rate)

    def _new_queue(self, handler: Handler, lane: str) -> TaskQueue:
        if not handler.has_lanes:
            # Holding a task only helps if another handler's might be behind it.
            alone = self._patient or len(self._declared) == 1
            quota = Quota(_QUEUED_TASKS, _BYTES, inf if alone else _PATIENCE)
            return TaskQueue(handler, lane, quota, None)
        patience, lane_patience = (inf, inf) if self._patient else (_PATIENCE, _LANE_PATIENCE)
        lanes = self._lanes.setdefault(
            handler.name, AllLanes(Quota(5 * _QUEUED_TASKS, 2 * _BYTES, patience))
        )
        return TaskQueue(
            handler, lane, Quota(_LANE_QUEUED_TASKS, _BYTES // 8, lane_patience), lanes
        )

    def _tune(self, queue: TaskQueue) -> None:
        paused = self._control.is_paused(queue.handler.name, queue.lane)
        queue.tune(paused, self._rate_share, self._only_cleared, self._patient)
