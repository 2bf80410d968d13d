"""What a worker does with each task. No I/O and no clock: drivers bring records and the time.

The Kafka loop, the testing helper and the simulation all drive this the same way: pass in
records, run what the queues hold, report results, send the outbound writes, and report their
acknowledgements.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice
from math import ceil, inf
from random import Random
from typing import Any

from kafka_retry.core.control import ALIAS, CANCELS, CONFIG, LANE_RATE, MARKERS, PAUSE, Control
from kafka_retry.core.decide import Outcome
from kafka_retry.core.durations import format_duration
from kafka_retry.core.event import GAVE_UP, SUCCEEDED, TIMED_OUT
from kafka_retry.handlers.consuming import TopicHandler
from kafka_retry.handlers.diagnostics import host
from kafka_retry.handlers.handler import Handler
from kafka_retry.observe.logs import log
from kafka_retry.settings import Settings
from kafka_retry.wire.codec import Unframe
from kafka_retry.wire.entries import Change
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Record
from kafka_retry.worker.engine.asking import OrderRequests
from kafka_retry.worker.engine.backlogs import Backlogs, Want
from kafka_retry.worker.engine.intake import Intake
from kafka_retry.worker.engine.job import CONSUMED, LONGEST_QUEUE, Job, PastDeadline, Result
from kafka_retry.worker.engine.keys import KeyRequests
from kafka_retry.worker.engine.leases import Leases
from kafka_retry.worker.engine.outbound import Outbound
from kafka_retry.worker.engine.outcomes import Outcomes
from kafka_retry.worker.engine.partition import Ownership, Partition
from kafka_retry.worker.engine.queue import LANE_LEEWAY, TaskQueue
from kafka_retry.worker.engine.queues import Queues
from kafka_retry.worker.engine.records import RecordJob
from kafka_retry.worker.engine.router import Router
from kafka_retry.worker.engine.source import Source
from kafka_retry.worker.engine.turns import Turns
from kafka_retry.worker.engine.unique import KeyAnswers
from kafka_retry.worker.recovery.metadata import CommitMetadata
from kafka_retry.worker.recovery.poison import PoisonDetector
from kafka_retry.worker.recovery.truncation import TruncationCheck

_LONGEST_GRACE = 30.0  # for a timed-out attempt to end before its retry is scheduled
_TIDY_INTERVAL = 10.0


class Engine:
    def __init__(
        self,
        settings: Settings,
        handlers: Mapping[str, Handler],
        *,
        due_by: float = inf,
        random: Random | None = None,
        unframe: Unframe | None = None,
    ) -> None:
        """With `due_by`, it runs just the tasks due by then, and waits for each in its turn."""
        self.control = control = Control(settings.keyring.decrypt)
        self.queues = queues = Queues(settings, handlers, control, once=due_by < inf)
        self.intake = intake = Intake(settings.topics, queues.full)
        self._backlogs = Backlogs(intake, queues)
        self.outbound = outbound = Outbound(settings)
        self.leases = Leases(settings, outbound)
        self.sources: list[Source] = []
        self.poison = PoisonDetector(self._all_owned, queues)
        self.truncation = TruncationCheck(settings.namespace, intake)
        self.metadata = CommitMetadata(intake, self.poison)
        self.keys = keys = KeyRequests(control, intake)
        self.outcomes = Outcomes(settings, control, queues, outbound, keys, random or Random())
        self.key_answers = KeyAnswers(settings, control, queues, keys, outbound, self.outcomes)
        self.order = OrderRequests()
        self.turns = Turns(
            settings, control, intake, queues, outbound, self.outcomes, self.poison, self.order
        )
        self._settings = settings
        parts = control, intake, queues, self.leases, outbound, self.outcomes, self.poison
        self._router = Router(settings, *parts, keys, self.turns, unframe)
        self.stopping = False
        self.cancels_heard = 0
        self._due_by = due_by
        self._tidy_at = 0.0

    def add_source(self, name: str, declared: Mapping[str, Any], sure_for: float) -> Source:
        """For a handler that consumes. Its driver reads its topics, as a group of their own."""
        handler = self.queues.handler(name)
        assert isinstance(handler, TopicHandler)
        self.sources.append(Source(self._settings, handler, declared, self.turns, sure_for))
        return self.sources[-1]

    def has_room(self) -> bool:
        """Whether to read more. Memory is bounded because drivers ask."""
        return not (self.stopping or self.outbound.full)

    def read(self, records: Iterable[Record], now: float) -> None:
        if not self.has_room():
            self.intake.decline(records)
            return
        for job in self.intake.read(records, min(now, self._due_by)):
            self._router.advance(job, now)

    def backlogs(self) -> list[Want]:
        """What the driver should read, with a second reader, for handlers that are behind."""
        return self._backlogs.wants() if self.has_room() else []

    def read_backlog(self, want: Want, records: Iterable[Record], now: float) -> None:
        jobs = self.intake.read_backlog(
            want.handler_id, want.bookmarks, records, min(now, self._due_by)
        )
        for job in jobs:
            self._router.advance(job, now)

    def fire(self, now: float) -> None:
        for job in self.intake.timers.fire(min(now, self._due_by)):
            self._router.advance(job, now)

    def resume(self, now: float) -> list[Partition]:
        return self.intake.resume(min(now, self._due_by)) if self.has_room() else []

    def next_event(self, now: float) -> float:
        """When `fire` or `resume` next has something to do."""
        intake = self.intake
        soonest = min(intake.timers.next_at(), intake.next_resume() if self.has_room() else inf)
        return soonest if soonest <= self._due_by else inf

    def obey(self, changes: Iterable[Change], now: float) -> None:
        """Take in entries of the control topic."""
        kinds = set()
        for key, entry in changes:
            self.control.apply(key, entry)
            kinds.add(key[0])
        self.cancels_heard += not kinds.isdisjoint(CANCELS)
        if not kinds.isdisjoint((CONFIG, PAUSE, LANE_RATE, ALIAS)):
            self.queues.reconfigure()
        for queue in list(self.queues.active) if kinds.intersection(MARKERS) else ():
            for job in self.queues.withdraw(queue, partial(self._is_marked, queue)):
                self.outcomes.close_marked(job, now)

    def finish(self, queue: TaskQueue, job: Job, result: Result, now: float) -> None:
        """An executor is done with a job."""
        if type(job) is not RecordJob:
            self.queues.remove(queue, job)
        elif result is CONSUMED:
            job.partition.source.succeeded([job], now)
            return
        else:
            self.queues.remove_records(queue, 1, job.written_off)
        if job.written_off:
            log.warning("an attempt of task %s ended too late to count", job.event["task_id"])
        elif (
            job.expired and isinstance(result, Outcome) and result.name not in (SUCCEEDED, GAVE_UP)
        ):
            self._end(queue, job, _timed_out(queue.handler, job, result.traceback), now)
        else:
            self._end(queue, job, result, now)

    def sweep(self, now: float) -> list[Job]:
        """Deal with what has waited or run too long. Returns the attempts to cancel."""
        expired = []
        for queue in list(self.queues.active):
            expired += self._time_out(queue, now)
            self._shorten(queue, now)
        for source in self.sources:
            source.sweep(now)
        self.leases.expire(now)
        self.queues.count_slow(now)
        self._backlogs.review(now, may_move=not self.queues.once)
        if now >= self._tidy_at:
            self._tidy_at = now + _TIDY_INTERVAL
            self.queues.forget_idle(now)
        return expired

    def doubt_all(self, now: float) -> None:
        """After a stall, in which the group may have given our partitions to another worker."""
        for partition in self.intake.owned():
            self.metadata.doubt(partition, now)
            for job in partition.offsets.taken.values():
                job.may_have_run = True

    def recover(self, now: float) -> None:
        """The next step in looking for a poison task, or in rereading a truncated log."""
        for queue in list(self.queues.active) if self.poison.is_looking else ():
            # One that consumes a topic may have tasks from the key table.
            if queue.handler.consumes and self.poison.watches(queue):
                for job in self.queues.withdraw(queue, lambda job: job.offset < 0):
                    self.outcomes.move(job, now)  # the detector knows a task by its offset
        self.poison.step(now)
        self.truncation.step(now)

    def revoke(self, partitions: list[Partition]) -> None:
        """Start nothing more from these partitions. What is running goes on."""
        self.intake.revoke(partitions)
        self._release(lambda job: job.partition.ownership is not Ownership.OURS)

    def stop(self) -> None:
        self.stopping = self.turns.stopping = True
        self._release(lambda job: True)
        for source in self.sources:
            source.stop()

    def abandon(self, now: float) -> None:
        """Copy what has outlasted the drain to the inbox. Left in place it would hold back the
        trimming of all that finished after it, which runs again if the commits expire."""
        for queue in self.queues.active:
            for job in queue.running.copy():
                if job.partition.ownership is Ownership.OURS and not job.written_off:
                    self.queues.write_off(job)
                    self._end(queue, job, None, now)

    @property
    def busy(self) -> bool:
        """Whether an executor, the broker or the key table has anything of ours."""
        return bool(self.queues.in_hand) or self.is_writing

    @property
    def is_writing(self) -> bool:
        is_ordering = self.order.is_pending or self.turns.busy
        return bool(self.outbound.unacknowledged_bytes) or is_ordering

    def all_due_done(self) -> bool:
        due_by = self._due_by
        unfinished = self.busy or self.leases.any_due(due_by) or self.truncation.is_pending()
        unfinished |= not all(source.all_read() for source in self.sources)
        return not (unfinished or self._backlogs.any_to_run()) and self.intake.exhausted(due_by)

    def _end(self, queue: TaskQueue, job: Job, result: Result | None, now: float) -> None:
        if type(job) is RecordJob:
            job.partition.source.ended(job, result, now)
        else:
            self.outcomes.end(queue, job, result, now)

    def _time_out(self, queue: TaskQueue, now: float) -> list[Job]:
        expired, timeout = [], queue.handler.in_force.policy.timeout
        for job in queue.running.copy():
            overtime = now - job.started_at - timeout
            if overtime >= 0 and not job.expired:
                job.expired = True
                expired.append(job)
            elif overtime >= min(timeout, _LONGEST_GRACE) and not job.written_off:
                self.queues.write_off(job)
                self._end(queue, job, _timed_out(queue.handler, job, ""), now)
        return expired

    def _shorten(self, queue: TaskQueue, now: float) -> None:
        """Hold the jobs that have waited too long, or that a pause or rate has no room for."""
        if not (first := queue.first(1) or list(islice(queue.awaiting_key, 1))):
            return
        if first[0].deadline < now:  # or it would use up a start that a rate or breaker allows
            for job in self.queues.withdraw(queue, partial(self._is_too_late, now)):
                self.outcomes.not_attempted(queue.handler, job, PastDeadline(), now)
        if self.queues.must_hold_all(queue):
            for job in self.queues.withdraw(queue, lambda job: job not in queue.awaiting_key):
                self.outcomes.step_aside(queue, job, now)
        elif (
            queue.handler.has_lanes
            and not self.queues.once
            and len(queue.ready) > (LANE_LEEWAY + 1) * (depth := queue.lane_depth(now))
        ):
            kept = {*queue.first(ceil(depth)), *queue.awaiting_key}
            for job in self.queues.withdraw(queue, partial(self._is_surplus, kept)):
                self.outcomes.step_aside(queue, job, now)
        if self._is_stuck(queue, first[0], now):
            for job in self.queues.withdraw(queue, partial(self._is_surplus, set())):
                if not self.queues.once:
                    self.outcomes.move(job, now)
                else:  # where a moved task would be read again at once
                    self.outcomes.step_aside(queue, job, now)

    def _is_stuck(self, queue: TaskQueue, first: Job, now: float) -> bool:
        """A worker that only runs what is due waits for as long as the queue moves."""
        if not self.queues.once:
            return first.queued_at <= now - LONGEST_QUEUE
        last_moved = max(first.queued_at, queue.last_start, queue.opens_at)
        return last_moved < now - queue.handler.in_force.policy.timeout

    def _is_too_late(self, now: float, job: Job) -> bool:
        """One that is marked only awaits the key table's word on whether it is cancelled."""
        return job.deadline < now and not self.control.is_marked(job.event)

    def _is_surplus(self, kept: set[Job], job: Job) -> bool:
        return job not in kept and not self.poison.must_stay(job)

    def _is_marked(self, queue: TaskQueue, job: Job) -> bool:
        """One that awaits its key meets the markers when that is answered."""
        return job not in queue.awaiting_key and self.control.is_marked(job.event)

    def _release(self, unwanted: Callable[[Job], bool]) -> None:
        jobs = self.intake.timers.withdraw(unwanted) + self.leases.withdraw(unwanted)
        for queue in list(self.queues.active):
            jobs += self.queues.withdraw(queue, unwanted)
        for job in jobs:
            if job.offset < 0:  # a record from the key table, which no partition would bring back
                self.outcomes.move(job, job.queued_at)
            elif job.turn:
                job.turn.give_back(job)
            else:
                self.keys.release(job, job.queued_at)
        self.intake.release(job for job in jobs if job.offset >= 0)

    def _all_owned(self) -> list[Partition]:
        return [*self.intake.owned(), *(p for source in self.sources for p in source.owned())]


def _timed_out(handler: Handler, job: Job, traceback: str) -> Outcome:
    message = f"the attempt ran for longer than {format_duration(handler.in_force.policy.timeout)}"
    return Outcome(TIMED_OUT, new_id(), host(), job.started_at, "TimeoutError", message, traceback)
