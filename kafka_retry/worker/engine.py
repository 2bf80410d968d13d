"""What a worker does with each task. No I/O and no clock: drivers bring records and the time.

The Kafka loop, the testing helper and the simulation all drive this the same way: pass in
records, run what the lines hold, report results, send the outbound writes, and report their
acknowledgements.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from math import inf
from random import Random

from kafka_retry.core.control import CONFIG, FENCES, Control, Entry, Key
from kafka_retry.core.decide import Outcome
from kafka_retry.core.durations import format_duration
from kafka_retry.core.event import GAVE_UP, SUCCEEDED, TIMED_OUT
from kafka_retry.handlers.diagnostics import host
from kafka_retry.handlers.handler import Handler
from kafka_retry.observe.logs import log
from kafka_retry.settings import Settings
from kafka_retry.wire.codec import Unframe
from kafka_retry.wire.ids import new_id
from kafka_retry.worker.attempts import Result
from kafka_retry.worker.endings import Endings
from kafka_retry.worker.handover import Handover
from kafka_retry.worker.intake import Intake, Record
from kafka_retry.worker.leases import Leases
from kafka_retry.worker.line import Line
from kafka_retry.worker.lines import Lines
from kafka_retry.worker.outbound import Outbound
from kafka_retry.worker.partition import Job, Ownership, Partition
from kafka_retry.worker.poison import Watch
from kafka_retry.worker.router import Router

_LONGEST_QUEUE = 10.0  # a task that waits longer in a line would hold back the commit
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
        self.control = Control()
        self.intake = Intake(settings.topics)
        self.lines = Lines(handlers, self.control, patient=due_by < inf)
        self.outbound = Outbound(settings.topics, random or Random())
        self.leases = Leases(self.outbound)
        self.watch = Watch(self.lines)
        self.handover = Handover(self.intake, self.watch)
        self.endings = Endings(settings.namespace, self.control, self.lines, self.outbound)
        parts = self.control, self.intake, self.lines, self.leases, self.outbound, self.endings
        self._router = Router(settings, *parts, unframe)
        self.stopping = False
        self._settings, self._handlers, self._due_by = settings, handlers, due_by
        self._tidy_at = 0.0

    def has_room(self, now: float) -> bool:
        """Whether to read more. Memory is bounded because drivers ask."""
        return not (self.stopping or self.outbound.full or self.lines.stop_reading(now))

    def read(self, records: Iterable[Record], now: float) -> None:
        if not self.has_room(now):
            self.intake.decline(records)
            return
        for job in self.intake.read(records, min(now, self._due_by)):
            self._router.advance(job, now)

    def fire(self, now: float) -> None:
        for job in self.intake.fire(min(now, self._due_by)):
            self._router.advance(job, now)

    def resume(self, now: float) -> list[Partition]:
        return self.intake.resume(min(now, self._due_by)) if self.has_room(now) else []

    def next_event(self, now: float) -> float:
        """When `fire` or `resume` next has something to do."""
        intake = self.intake
        soonest = min(intake.next_timer(), intake.next_resume() if self.has_room(now) else inf)
        return soonest if soonest <= self._due_by else inf

    def obey(self, changes: Iterable[tuple[Key, Entry | None]], now: float) -> None:
        """Take in entries of the control topic."""
        kinds = set()
        for key, entry in changes:
            self.control.apply(key, entry)
            kinds.add(key[0])
        for handler in self._handlers.values() if CONFIG in kinds else ():
            handler.configure(self._settings, self.control.overrides(handler.name))
        self.lines.retune()
        for line in list(self.lines.active) if kinds.intersection(FENCES) else ():
            for job in self.lines.withdraw(line, lambda job: self.endings.is_fenced(job.event)):
                self.endings.close_fenced(job, now)

    def finish(self, line: Line, job: Job, result: Result, now: float) -> None:
        """An executor is done with a job."""
        self.lines.remove(line, job)
        if job.written_off:
            log.warning("an attempt of task %s ended too late to count", job.event["task_id"])
            return
        if job.leased:
            self.outbound.note(job)
        elif not isinstance(result, Outcome):
            self.endings.not_attempted(line.handler, job, result, now)
        elif job.expired and result.name not in (SUCCEEDED, GAVE_UP):
            self.endings.conclude(line, job, _timed_out(line.handler, job, result.traceback), now)
        else:
            self.endings.conclude(line, job, result, now)

    def sweep(self, now: float) -> list[Job]:
        """Deal with what has waited or run too long. Returns the attempts to cancel."""
        expired = []
        for line in list(self.lines.active):
            timeout = line.handler.policy.timeout
            for job in line.running.copy():
                overtime = now - job.started_at - timeout
                if overtime >= 0 and not job.expired:
                    job.expired = True
                    expired.append(job)
                elif overtime >= min(timeout, _LONGEST_GRACE) and not job.written_off:
                    self.lines.write_off(job)
                    if job.leased:
                        self.outbound.note(job)
                    else:
                        self.endings.conclude(line, job, _timed_out(line.handler, job, ""), now)
            stale = now - (_LONGEST_QUEUE if self._due_by == inf else timeout)
            if len(line.ready) > line.queue_limit + 1 - line.paused or any(
                job.queued_at <= stale for job in line.first(1)
            ):
                for job in self.lines.withdraw(
                    line, partial(_is_stale, stale + 1), line.queue_limit
                ):
                    self.endings.hold(line.handler, job, line.cause, now)
        self.leases.expire(now)
        if now >= self._tidy_at:
            self._tidy_at = now + _TIDY_INTERVAL
            self.lines.forget_idle(now)
        return expired

    def revoke(self, partitions: list[Partition]) -> None:
        """Start nothing more from these partitions. What is running goes on."""
        self.intake.revoke(partitions)
        self._release(lambda job: job.partition.ownership is not Ownership.OURS)

    def stop(self) -> None:
        self.stopping = True
        self._release(lambda job: True)

    def abandon(self, now: float) -> None:
        """Copy what has outlasted the drain to the inbox. Left in place it would hold back the
        trimming of all that finished after it, which runs again if the commits expire."""
        for line in self.lines.active:
            for job in line.running.copy():
                if job.partition.ownership is Ownership.OURS and not job.written_off:
                    self.lines.write_off(job)
                    if job.leased:
                        self.outbound.note(job)
                    else:
                        self.outbound.forward(job, now)

    @property
    def busy(self) -> bool:
        """Whether an executor or the broker has anything of ours."""
        return bool(self.lines.in_hand or self.outbound.unacknowledged_bytes)

    def all_due_done(self) -> bool:
        due_by = self._due_by
        return not self.busy and self.intake.exhausted(due_by) and not self.leases.any_due(due_by)

    def _release(self, unwanted: Callable[[Job], bool]) -> None:
        jobs = self.intake.withdraw(unwanted) + self.leases.withdraw(unwanted)
        for line in list(self.lines.active):
            jobs += self.lines.withdraw(line, unwanted)
        self.intake.release(jobs)


def _is_stale(queued_by: float, job: Job) -> bool:
    """A suspect never is: it is known by its offset, so it must stay where it is."""
    return job.queued_at <= queued_by and job.offset not in job.partition.suspects


def _timed_out(handler: Handler, job: Job, traceback: str) -> Outcome:
    message = f"the attempt ran for longer than {format_duration(handler.policy.timeout)}"
    return Outcome(TIMED_OUT, new_id(), host(), job.started_at, "TimeoutError", message, traceback)
