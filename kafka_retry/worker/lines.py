"""All of a worker's lines: made when a task needs one, and tuned to what operators have ordered."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from math import inf

from kafka_retry.core.admit import Share
from kafka_retry.core.control import Control
from kafka_retry.handlers.handler import Handler
from kafka_retry.worker.line import Lanes, Line
from kafka_retry.worker.partition import Job

_QUEUED_TASKS = 1000
_BYTES = 32 * 1024 * 1024
_PATIENCE = 1.0  # for how long one handler may stop the reading of others' tasks
_LANE_QUEUED_TASKS = 100
_LANE_PATIENCE = 0.02  # there may be thousands of them
_LANES_AT_FULL_CONCURRENCY = 16
_IDLE_LINES = 10_000  # kept for what their breakers remember


class Lines:
    def __init__(self, handlers: Mapping[str, Handler], control: Control, patient: bool) -> None:
        self.active: set[Line] = set()  # those with a job queued or running
        self.in_hand = 0  # those jobs, other than the ones written off
        self._declared, self._control, self._patient = handlers, control, patient
        self._handlers: dict[str, Handler] = {}  # by every name that they have
        self._lines: dict[tuple[str, str], Line] = {}
        self._lanes: dict[str, Lanes] = {}
        self._full: set[Share] = set()
        self._rate_share = 1.0
        self._gated = False
        self.retune()

    def __iter__(self) -> Iterator[Line]:
        return iter(self._lines.values())

    def handler(self, name: str) -> Handler | None:
        return self._handlers.get(name)

    def find(self, handler: Handler, lane: str) -> Line:
        if not (line := self._lines.get((handler.name, lane))):
            line = self._lines[handler.name, lane] = self._new_line(handler, lane)
            self._tune(line)
        return line

    def retune(self, *, rate_share: float | None = None, gated: bool | None = None) -> None:
        """After a change of handlers, of live settings, or of this worker's part of the group."""
        self._rate_share = rate_share or self._rate_share
        self._gated = self._gated if gated is None else gated
        self._handlers = {name: each for each in self._declared.values() for name in each.names}
        for line in self:
            self._tune(line)

    def put(self, line: Line, job: Job, now: float) -> None:
        job.queued_at = now
        self.in_hand += 1
        for share in line.shares:
            share.add(job.size, now)
            if share.full:
                self._full.add(share)
        line.ready.append(job)
        self.active.add(line)

    def remove(self, line: Line, job: Job) -> None:
        self.in_hand -= not job.written_off
        for share in line.shares:
            share.remove(job.size)
        if not line.share.tasks:
            self.active.discard(line)

    def write_off(self, job: Job) -> None:
        """Its task goes on without it. It keeps its slot, since its thread cannot be ended."""
        job.written_off = True
        self.in_hand -= 1

    def withdraw(self, line: Line, unwanted: Callable[[Job], bool], keep: float = inf) -> list[Job]:
        jobs = line.withdraw(unwanted, keep)
        for job in jobs:
            self.remove(line, job)
        return jobs

    def stop_reading(self, now: float) -> bool:
        if self._full:
            self._full = {share for share in self._full if share.full}
        return any(share.stops_reading(now) for share in self._full)

    def forget_idle(self, now: float) -> None:
        """Lanes come and go. Of those with a story, the oldest go when there are too many."""
        idle = [line for line in self if line not in self.active and line.opens_at <= now]
        troubled = [line for line in idle if line.breaker and line.breaker.remembers_trouble]
        for line in set(idle).difference(troubled[-_IDLE_LINES:]):
            del self._lines[line.handler.name, line.lane]

    def exhausted(self) -> list[str]:
        """The handlers that only a restart can give a free slot. Any thread may ask."""
        hung: Counter[str] = Counter()
        slots = {}
        for line in self.active.copy():
            hung[line.handler.name] += sum(job.written_off for job in line.running.copy())
            slots[line.handler.name] = line.shares[-1].slots
        return sorted(name for name in slots if hung[name] >= slots[name])

    def open_breakers(self) -> list[tuple[str, str]]:
        return sorted(
            key for key, line in self._lines.items() if line.breaker and line.breaker.rate
        )

    def _new_line(self, handler: Handler, lane: str) -> Line:
        if not handler.has_lanes:
            # Holding a task only helps if another handler's might be behind it.
            alone = self._patient or len(self._declared) == 1
            return Line(
                handler, lane, Share(_QUEUED_TASKS, _BYTES, inf if alone else _PATIENCE), None
            )
        patience, lane_patience = (inf, inf) if self._patient else (_PATIENCE, _LANE_PATIENCE)
        lanes = self._lanes.setdefault(
            handler.name, Lanes(Share(5 * _QUEUED_TASKS, 2 * _BYTES, patience))
        )
        return Line(handler, lane, Share(_LANE_QUEUED_TASKS, _BYTES // 8, lane_patience), lanes)

    def _tune(self, line: Line) -> None:
        handler = line.handler
        line.shares[-1].slots = handler.concurrency * _LANES_AT_FULL_CONCURRENCY
        line.share.slots = handler.concurrency
        line.paused = self._control.is_paused(handler.names, line.lane)
        line.gated = self._gated
        line.rate_limit = handler.rate * self._rate_share
        line.set_rate()
