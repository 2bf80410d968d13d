"""What a worker does with each task. No I/O and no clock: drivers bring records and the time.

The Kafka loop, the testing helper and the simulation all drive this the same way: pass in
records, run what the lines hold, report outcomes, send the outbox, and report acknowledgements.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from math import inf
from random import Random

from kafka_retry.core.admit import UNFIT_GRACE, hold_for
from kafka_retry.core.decide import Outcome, bury, decide
from kafka_retry.core.durations import format_duration
from kafka_retry.core.event import (
    CALLER,
    DEAD,
    GAVE_UP,
    MAX_EVENT_BYTES,
    RETRYING,
    SUCCEEDED,
    TIMED_OUT,
    Event,
)
from kafka_retry.core.offsets import Commit
from kafka_retry.handlers.arguments import Unfit
from kafka_retry.handlers.diagnostics import host
from kafka_retry.handlers.handler import Handler
from kafka_retry.observe.logs import Throttled, log
from kafka_retry.observe.metrics import HandlerMetrics
from kafka_retry.settings import Settings
from kafka_retry.wire.codec import Undecodable, UnknownSchema, decode
from kafka_retry.wire.headers import (
    DUE_AT,
    FIRST_APPENDED_AT,
    HANDLER,
    HELD_SINCE,
    TASK_ID,
    WAKE_AT,
    headers_of,
    read_text,
    read_time,
    write_time,
)
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write, history_write, wrap_junk, writes_for
from kafka_retry.worker.attempts import PastDeadline, Result
from kafka_retry.worker.intake import Intake, Record
from kafka_retry.worker.line import Line
from kafka_retry.worker.partition import JOB_OVERHEAD, Job, Ownership, Partition
from kafka_retry.worker.poison import Watch, is_guilty

_PATIENCE = 1.0  # for how long one handler may stop the reading of others' tasks
_LONGEST_QUEUE = 10.0  # a task that waits longer in a line would hold back the commit
_LONGEST_GRACE = 30.0  # for a timed-out attempt to end before its retry is scheduled
_LARGEST_JOB = MAX_EVENT_BYTES + JOB_OVERHEAD  # a larger one might not fit its next topic
_OUTBOX_BYTES = 32 * 1024 * 1024


class Engine:
    def __init__(
        self,
        settings: Settings,
        handlers: Mapping[str, Handler],
        *,
        due_by: float = inf,
        random: Random | None = None,
    ) -> None:
        """With `due_by`, it runs just the tasks due by then, and waits for each in its turn."""
        self.intake = Intake(settings.topics)
        # Holding a task only helps if another handler's might be behind it.
        patience = _PATIENCE if len(handlers) > 1 and due_by == inf else inf
        self.lines: dict[str, Line] = {}  # by every name that a handler has
        for handler in handlers.values():
            self.add_line(Line(handler, patience))
        self.watch = Watch()
        self.active: set[Line] = set()  # those with a job queued or running
        self.outbox: list[tuple[Write, Job]] = []
        self.attempts = 0
        self.worked_before = False  # by this group, so a partition with no commit has lost it
        self._topics = settings.topics
        self._due_by = due_by
        self._random = random or Random()
        self._unacknowledged_bytes = 0
        self._in_hand = 0  # jobs in a line, other than those written off
        self.stopping = False
        self._unknown = HandlerMetrics(settings.namespace, "")
        self._log = Throttled()

    def add_line(self, line: Line) -> None:
        self.lines |= dict.fromkeys(line.handler.names, line)

    def assign(self, commits: dict[tuple[str, int], Commit], now: float) -> list[Partition]:
        """Own these partitions. Each is to be read, unpaused, from its offsets' `position`."""
        parts = {name: f"{commit.metadata}//".split("/") for name, commit in commits.items()}
        partitions = self.intake.assign(
            {name: Commit(commit.offset, parts[name][0]) for name, commit in commits.items()}
        )
        for partition in partitions:
            _, note, doubt, *_ = parts[partition.topic, partition.number]
            self.watch.inherit(partition, note, now)
            if doubt.isdecimal():
                partition.doubt_until = float(doubt)
            elif note or self.worked_before:  # its owner died, or its commit was deleted
                self._doubt(partition, now)
        self._gate()
        return partitions

    def commit_for(self, partition: Partition, leaving: bool, now: float) -> Commit:
        partition.changed = False
        commit = partition.offsets.commit()
        if leaving and (commit.dropped or partition.offsets.taken):
            self._doubt(partition, now)
        doubt = f"{partition.doubt_until:.0f}" if leaving else ""
        parts = commit.metadata, self.watch.note(partition, leaving), doubt
        return replace(commit, metadata="/".join(parts))

    def _doubt(self, partition: Partition, now: float) -> None:
        partition.doubt_until = now + self.intake.skew + 1

    def look_for_poison(self, now: float) -> None:
        if self.watch.needs_steps:
            self.watch.step(self.active, self.intake.owned(), now)
            self._gate()

    def _gate(self) -> None:
        for line in self.lines.values():
            line.gated = self.watch.active

    def has_room(self, now: float) -> bool:
        """Whether to read more. Memory is bounded because drivers ask."""
        blocking = [line for line in self.active if not line.overflows(now) and line.full]
        return not (blocking or self.stopping or self._unacknowledged_bytes > _OUTBOX_BYTES)

    def read(self, records: Iterable[Record], now: float) -> None:
        if not self.has_room(now):
            self.intake.decline(records)
            return
        for job in self.intake.read(records, min(now, self._due_by)):
            self._advance(job, now)

    def fire(self, now: float) -> None:
        for job in self.intake.fire(min(now, self._due_by)):
            self._advance(job, now)

    def resume(self, now: float) -> list[Partition]:
        return self.intake.resume(min(now, self._due_by)) if self.has_room(now) else []

    def next_event(self, now: float) -> float:
        """When `fire` or `resume` next has something to do."""
        intake = self.intake
        soonest = min(intake.next_timer(), intake.next_resume() if self.has_room(now) else inf)
        return soonest if soonest <= self._due_by else inf

    def finish(self, line: Line, job: Job, result: Result, now: float) -> None:
        """An executor is done with a job."""
        line.bytes -= job.size
        if not line.bytes:
            self._rest(line, now)
        if job.written_off:
            log.warning("task %s ended long after its timeout", job.event["task_id"])
            return
        self._in_hand -= 1
        if isinstance(result, Unfit):
            self._hold_unfit(job, job.event, str(result), now)
        elif isinstance(result, PastDeadline):
            self._bury(job, job.event, "its deadline has passed", now)
        elif job.expired and result.name not in (SUCCEEDED, GAVE_UP):
            self._conclude(line.handler, job, _timed_out(line.handler, job, result.traceback), now)
        else:
            self._conclude(line.handler, job, result, now)

    def sweep(self, now: float) -> list[Job]:
        """Deal with what has waited or run too long. Returns the attempts to cancel."""
        expired = []
        for line in list(self.active):
            timeout = line.handler.policy.timeout
            for job in line.running.copy():
                overtime = now - job.started_at - timeout
                if overtime >= 0 and not job.expired:
                    job.expired = True
                    expired.append(job)
                elif overtime >= min(timeout, _LONGEST_GRACE) and not job.written_off:
                    job.written_off = True
                    self._in_hand -= 1
                    self._conclude(line.handler, job, _timed_out(line.handler, job, ""), now)
            stale = now - (_LONGEST_QUEUE if self._due_by == inf else timeout)
            if any(job.queued_at <= stale for job in line.first(1)):
                for job in self._withdraw(line, partial(_can_be_held, stale + 1), now):
                    self._hold_busy(line, job, now)
        return expired

    def acknowledged(self, job: Job) -> None:
        job.unacknowledged -= 1
        if not job.unacknowledged:
            self._unacknowledged_bytes -= job.size
            self._settle(job)

    def revoke(self, partitions: list[Partition], now: float) -> None:
        """Start nothing more from these partitions. What is running goes on."""
        self.intake.revoke(partitions)
        self._release(lambda job: job.partition.ownership is not Ownership.OURS, now)

    def stop(self, now: float) -> None:
        self.stopping = True
        self._release(lambda job: True, now)

    @property
    def busy(self) -> bool:
        """Whether an executor or the broker has anything of ours."""
        return bool(self._in_hand or self._unacknowledged_bytes)

    def unfinished(self, partitions: Iterable[Partition], started_after: float = -inf) -> bool:
        """Whether `revoke` or `stop` left anything here that is worth waiting for."""
        return any(
            job.unacknowledged or not 0 < job.started_at <= started_after
            for partition in partitions
            for job in partition.offsets.taken.values()
        )

    def all_due_done(self) -> bool:
        return not self.busy and self.intake.exhausted(self._due_by)

    def _advance(self, job: Job, now: float) -> None:
        """Move a ready record on: to a shorter tier, to its handler's line, or back on hold."""
        if job.size > _LARGEST_JOB:
            self._reject(job, Undecodable(f"it is larger than {MAX_EVENT_BYTES:,} bytes"), now)
            return
        if job.wake_at > now:
            self._forward(job, now)
            return
        line = self.lines.get(read_text(job.headers, HANDLER))
        if line and line.overflows(now):
            self._hold_busy(line, job, now)
            return
        try:
            event = job.event = decode(job.value)
        except Undecodable as error:
            self._reject(job, error, now)
            return
        if not line or event["due_at"] > now or event["handler"] != line.handler.name:
            # The headers were missing or wrong; the event decides.
            job.headers |= headers_of(event)
            if event["due_at"] > now:
                job.wake_at = event["due_at"]
                job.headers.pop(WAKE_AT, None)
                self._forward(job, now)
                return
            if not (line := self.lines.get(event["handler"])):
                self._hold_unfit(job, event, f"no handler is named {event['handler']!r:.210}", now)
                return
        if job.partition.suspects and is_guilty(job):
            self._bury(job, event, "it killed the worker's process, again and again", now)
            return
        if not event["attempt"]:
            # A record that has been written twice may exist twice.
            moved = FIRST_APPENDED_AT in job.headers
            job.may_have_run = moved or job.appended_at <= job.partition.doubt_until
        self._in_hand += 1
        job.queued_at = now
        line.bytes += job.size
        line.ready.append(job)
        self.active.add(line)

    def _conclude(self, handler: Handler, job: Job, outcome: Outcome, now: float) -> None:
        self.attempts += 1
        event = decide(job.event, outcome, handler.policy, now)
        handler.report(event)
        self._record(job, job.event, event, now)

    def _record(self, job: Job, task: Event, event: Event, now: float) -> None:
        writes = writes_for(event, self._topics, now)
        if job.partition.ownership is Ownership.GONE:
            writes = writes[-1:]  # the new owner runs it again, and carries the task on
        elif event["kind"] == DEAD:
            task_id, name, reason = event["task_id"], event["handler"], event["reason"]
            log.warning(
                "task %s of %r is dead: %s", task_id, name[:200], reason, extra={"task_id": task_id}
            )
        if task["actor"] == CALLER and task["kind"] == RETRYING:
            writes += (history_write(task, job.value, self._topics),)
        self._send(job, writes)

    def _reject(self, job: Job, error: Undecodable, now: float) -> None:
        partition = job.partition
        origin = f"{partition.topic}/{partition.number}/{job.offset}"
        task = wrap_junk(Write(partition.topic, job.value, job.key, job.headers), origin, now)
        if isinstance(error, UnknownSchema):
            job.headers[TASK_ID] = task["task_id"].encode()
            self._hold_unfit(job, task, str(error), now)
        else:
            self._bury(job, task, f"the record is not an event: {error}", now)

    def _bury(self, job: Job, task: Event, reason: str, now: float) -> None:
        event = bury(task, reason, new_id(), now)
        line = self.lines.get(task["handler"])
        line.handler.report(event) if line else self._unknown.record(event)
        self._record(job, task, event, now)

    def _hold_unfit(self, job: Job, task: Event, reason: str, now: float) -> None:
        """In a rolling deploy another worker, or this one's successor, may have the code."""
        since = read_time(job.headers, HELD_SINCE) or now
        if now - since >= UNFIT_GRACE:
            self._bury(job, task, reason, now)
            return
        self._log.warning("holding task %s for up to an hour: %s", task["task_id"], reason)
        self._metrics(task).held_unfit.inc()
        job.headers[HELD_SINCE] = write_time(since)
        self._hold(job, now - since, now)

    def _hold_busy(self, line: Line, job: Job, now: float) -> None:
        line.handler.metrics.held_busy.inc()
        self._hold(job, now - (read_time(job.headers, DUE_AT) or now), now)

    def _hold(self, job: Job, overdue: float, now: float) -> None:
        job.wake_at = now + hold_for(overdue, self._random.random())
        job.headers[WAKE_AT] = write_time(job.wake_at)
        self._forward(job, now)

    def _forward(self, job: Job, now: float) -> None:
        """Write the record, unchanged, to the tier that fits the time it has left."""
        if job.partition.ownership is Ownership.GONE:
            self._settle(job)
            return
        job.headers.setdefault(FIRST_APPENDED_AT, write_time(job.appended_at))
        topic = self._topics.for_wait(job.wake_at - now)
        self._send(job, (Write(topic, job.value, job.key, job.headers),))

    def _send(self, job: Job, writes: tuple[Write, ...]) -> None:
        job.unacknowledged = len(writes)
        self._unacknowledged_bytes += job.size
        for write in writes:
            self.outbox.append((write, job))

    def _settle(self, job: Job) -> None:
        job.partition.offsets.taken.pop(job.offset, None)
        job.partition.changed = True

    def _release(self, unwanted: Callable[[Job], bool], now: float) -> None:
        jobs = self.intake.withdraw(unwanted)
        for line in list(self.active):
            jobs += self._withdraw(line, unwanted, now)
        offsets = defaultdict(list)
        for job in jobs:
            offsets[job.partition].append(job.offset)
        for partition, released in offsets.items():
            partition.offsets.release(released)

    def _withdraw(self, line: Line, unwanted: Callable[[Job], bool], now: float) -> list[Job]:
        jobs = line.withdraw(unwanted)
        self._in_hand -= len(jobs)
        if not line.bytes:
            self._rest(line, now)
        return jobs

    def _rest(self, line: Line, now: float) -> None:
        line.overflows(now)  # which notices that it has caught up
        self.active.discard(line)

    def _metrics(self, task: Event) -> HandlerMetrics:
        line = self.lines.get(task["handler"])
        return line.handler.metrics if line else self._unknown


def _can_be_held(queued_by: float, job: Job) -> bool:
    """A suspect cannot: it is known by its offset."""
    return job.queued_at <= queued_by and job.offset not in job.partition.suspects


def _timed_out(handler: Handler, job: Job, traceback: str) -> Outcome:
    message = f"the attempt ran for longer than {format_duration(handler.policy.timeout)}"
    return Outcome(TIMED_OUT, new_id(), host(), job.started_at, "TimeoutError", message, traceback)
