"""What a worker does with each task. No I/O and no clock: drivers bring records and the time.

The Kafka loop, the testing helper and the simulation all drive this the same way: pass in
records, run what the lines hold, report results, send the outbound writes, and report their
acknowledgements.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from math import inf
from random import Random

from kafka_retry.core.admit import DEFERRED, UNFIT, UNFIT_GRACE
from kafka_retry.core.control import CONFIG, FENCES, Control, Entry, Key
from kafka_retry.core.decide import Outcome, Policy, bury, decide
from kafka_retry.core.durations import format_duration
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import (
    CALLER,
    FAILED,
    GAVE_UP,
    MAX_EVENT_BYTES,
    RESULT,
    RUNNING,
    SUCCEEDED,
    TIMED_OUT,
    Event,
)
from kafka_retry.core.leases import outcome_in
from kafka_retry.core.rules import parse_rule
from kafka_retry.handlers.diagnostics import host
from kafka_retry.handlers.handler import Handler
from kafka_retry.handlers.secrets import Stored
from kafka_retry.observe.logs import Throttled, log
from kafka_retry.observe.metrics import HandlerMetrics
from kafka_retry.settings import Settings
from kafka_retry.wire import headers
from kafka_retry.wire.codec import Undecodable, Unframe, UnknownSchema, Unresolved
from kafka_retry.wire.headers import read_text, read_time, write_time
from kafka_retry.wire.ids import derived_id, new_id
from kafka_retry.wire.records import Write, cancellation, merging, read_task, wrap_junk
from kafka_retry.worker.attempts import PastDeadline, Result
from kafka_retry.worker.handover import Handover
from kafka_retry.worker.intake import Intake, Record
from kafka_retry.worker.leases import Leases
from kafka_retry.worker.line import Line
from kafka_retry.worker.lines import Lines
from kafka_retry.worker.outbound import Outbound
from kafka_retry.worker.partition import JOB_OVERHEAD, Job, Ownership, Partition
from kafka_retry.worker.poison import Watch, is_guilty
from kafka_retry.worker.unique import Admitted, Deferred, Merged

_LONGEST_QUEUE = 10.0  # a task that waits longer in a line would hold back the commit
_LONGEST_GRACE = 30.0  # for a timed-out attempt to end before its retry is scheduled
_LARGEST_JOB = MAX_EVENT_BYTES + JOB_OVERHEAD  # a larger one might not fit its next topic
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
        self.attempts = 0
        self.stopping = False
        self._settings, self._handlers, self._due_by = settings, handlers, due_by
        self._in_hand = 0  # jobs in a line, other than those written off
        self._tidy_at = 0.0
        self._unframe = unframe
        self._unknown = HandlerMetrics(settings.namespace, "")
        self._log = Throttled()

    def has_room(self, now: float) -> bool:
        """Whether to read more. Memory is bounded because drivers ask."""
        return not (self.stopping or self.outbound.full or self.lines.stop_reading(now))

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
            for job in self._withdraw(line, lambda job: self._is_fenced(job.event)):
                self._close_fenced(job, now)

    def finish(self, line: Line, job: Job, result: Result, now: float) -> None:
        """An executor is done with a job."""
        self.lines.remove(line, job)
        if job.written_off:
            log.warning("task %s ended long after its timeout", job.event["task_id"])
            return
        self._in_hand -= 1
        if job.leased:
            self.outbound.note(job)
        elif not isinstance(result, Outcome):
            self._not_attempted(line.handler, job, result, now)
        elif job.expired and result.name not in (SUCCEEDED, GAVE_UP):
            self._conclude(line, job, _timed_out(line.handler, job, result.traceback), now)
        else:
            self._conclude(line, job, result, now)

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
                    job.written_off = True
                    self._in_hand -= 1
                    if job.leased:
                        self.outbound.note(job)
                    else:
                        self._conclude(line, job, _timed_out(line.handler, job, ""), now)
            stale = now - (_LONGEST_QUEUE if self._due_by == inf else timeout)
            if len(line.ready) > line.queue_limit + 1 - line.paused or any(
                job.queued_at <= stale for job in line.first(1)
            ):
                for job in self._withdraw(line, partial(_is_stale, stale + 1), line.queue_limit):
                    self._hold(line.handler, job, line.cause, now)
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

    @property
    def busy(self) -> bool:
        """Whether an executor or the broker has anything of ours."""
        return bool(self._in_hand or self.outbound.unacknowledged_bytes)

    def all_due_done(self) -> bool:
        due_by = self._due_by
        return not self.busy and self.intake.exhausted(due_by) and not self.leases.any_due(due_by)

    def _advance(self, job: Job, now: float) -> None:
        """Move a ready record on: to a shorter tier, to its handler's line, or back on hold."""
        # The headers are enough to pass a record on, unless a fence might concern it.
        if not self.control.has_fences and job.size <= _LARGEST_JOB:
            if job.wake_at > now:
                self.outbound.forward(job, now)
                return
            handler = self.lines.handler(read_text(job.headers, headers.HANDLER))
            if handler and (not handler.has_lanes or headers.LANE in job.headers):
                lane = read_text(job.headers, headers.LANE) if handler.has_lanes else ""
                if cause := self.lines.find(handler, lane).refusal(now):
                    self._hold(handler, job, cause, now)
                    return
        try:
            if job.size > _LARGEST_JOB:
                raise Undecodable(f"it is larger than {MAX_EVENT_BYTES:,} bytes")
            job.event = read_task(job.value, job.headers, job.appended_at, self._unframe)
        except Undecodable as error:
            self._reject(job, error, now)
        else:
            self._route(job, job.event, now)

    def _route(self, job: Job, task: Event, now: float) -> None:
        """The event has the last word: headers may be missing or wrong."""
        handler = self.lines.handler(task["handler"])
        if task["kind"] in (RUNNING, RESULT):
            self._follow_lease(job, task, now)
        elif self.control.has_fences and self._is_fenced(task):
            self._close_fenced(job, now)
        elif job.wake_at > now or (
            task["due_at"] > now and not (handler and handler.unique and task["key"])
        ):
            self._wait_until_due(job, now)
        elif not handler:
            self._hold_unfit(job, f"no handler is named {task['handler']!r:.210}", now)
        elif task["kind"] == FAILED:
            self._apply_rule(handler, job, task, now)
        elif job.partition.suspects and is_guilty(job):
            self._bury(job, "it killed the worker's process, again and again", now)
        else:
            self._queue(handler, job, task, now)

    def _wait_until_due(self, job: Job, now: float) -> None:
        job.headers |= headers.headers_of(job.event)
        if job.event["due_at"] > job.wake_at:
            job.wake_at = job.event["due_at"]
            job.headers.pop(headers.WAKE_AT, None)
        self.outbound.forward(job, now)

    def _follow_lease(self, job: Job, event: Event, now: float) -> None:
        if job.partition.topic != self._settings.topics.leases:
            self._bury(job, "leases and results belong on the leases topic", now)
        elif event["kind"] == RUNNING:
            self.leases.open(job, self.intake.skew)
        elif lease := self.leases.close(job, event):
            task, ended_at = lease.event, min(job.appended_at - self.intake.skew, now)
            event_id = derived_id(task["task_id"], task["generation"], event["attempt"])
            outcome = outcome_in(event, task, event_id, ended_at)
            if task["secrets"]:
                outcome.hide(Stored(task["arguments"], task["secrets"]).hider())
            handler = self.lines.handler(task["handler"])
            if handler and not event["reason"]:
                line = self.lines.find(handler, task["lane"] if handler.has_lanes else "")
                self._conclude(line, lease, outcome, now, ended_at)
                return
            # This worker may lack the handler, which only its next attempt needs.
            rule = parse_rule(self._settings.rule, self._settings.timezone)
            ended = decide(task, outcome, Policy(rule, 0, self._settings.max_retry_after), ended_at)
            if event["reason"]:
                dropped = cancellation(ended, Entry(event["reason"], CALLER, now), now)
                self.outbound.note(lease, ended, dropped)
            else:
                self.outbound.record(lease, ended, now)

    def _not_attempted(self, handler: Handler, job: Job, why: Exception, now: float) -> None:
        match why:
            case PastDeadline():
                self._bury(job, "its deadline has passed", now)
            case Deferred():
                self._hold(handler, job, DEFERRED, now)
            case Admitted():
                self._wait_until_due(job, now)
            case Merged(holder):
                self.outbound.note(job, *merging(job.event, holder, now))
            case _:
                self._hold_unfit(job, str(why), now)

    def _apply_rule(self, handler: Handler, job: Job, task: Event, now: float) -> None:
        """To a failure from a producer that knows no rule."""
        if handler.arguments.secret_names:
            handler.seal(task)
        failed_at = task["due_at"] = min(task["created_at"] - self.intake.skew, now)
        event_id = derived_id(task["task_id"], task["generation"], task["attempt"], FAILED)
        outcome = outcome_in(
            task | {"due_at": 0.0}, task | {"started_at": inf}, event_id, failed_at
        )
        try:
            event = decide(task, outcome, handler.policy, failed_at)
        except ConfigError as error:  # its own rule
            self._hold_unfit(job, str(error), now)
            return
        handler.report(event)
        self.outbound.record(job, event, now)

    def _queue(self, handler: Handler, job: Job, task: Event, now: float) -> None:
        task["due_at"] = task["due_at"] or min(task["created_at"] - self.intake.skew, now)
        if handler.has_lanes and not task["lane"]:
            task["lane"] = handler.lane_of(task["arguments"])
        line = self.lines.find(handler, task["lane"] if handler.has_lanes else "")
        if cause := line.refusal(now):
            job.headers |= headers.headers_of(task)
            self._hold(handler, job, cause, now)
            return
        if not task["attempt"]:
            # A record that has been written twice may exist twice.
            moved = headers.FIRST_APPENDED_AT in job.headers
            job.may_have_run = moved or job.appended_at <= job.partition.doubt_until
        self._in_hand += 1
        self.lines.put(line, job, now)

    def _conclude(
        self, line: Line, job: Job, outcome: Outcome, now: float, ended_at: float = 0.0
    ) -> None:
        self.attempts += 1
        if line.breaker:
            line.breaker.record(outcome.name in (FAILED, TIMED_OUT))
            line.set_rate()
        event = decide(job.event, outcome, line.handler.policy, ended_at or now)
        if self.control.has_fences and outcome.name != SUCCEEDED and self._is_fenced(event):
            line.handler.metrics.count_attempt(event)
            self._close_fenced(job, now, event)
        else:
            line.handler.report(event)
            self.outbound.record(job, event, now)

    def _canceller(self, task: Event) -> Entry | None:
        handler = self.lines.handler(task["handler"])
        return self.control.canceller(task, handler.names if handler else ())

    def _is_fenced(self, task: Event) -> bool:
        return self.control.is_superseded(task) or self._canceller(task) is not None

    def _close_fenced(self, job: Job, now: float, *attempted: Event) -> None:
        task = attempted[0] if attempted else job.event
        fence = self._canceller(task)
        self.outbound.note(job, *attempted, *([cancellation(task, fence, now)] if fence else []))

    def _reject(self, job: Job, error: Undecodable, now: float) -> None:
        partition = job.partition
        origin = f"{partition.topic}/{partition.number}/{job.offset}"
        job.event = wrap_junk(Write(partition.topic, job.value, job.key, job.headers), origin, now)
        if isinstance(error, Unresolved):
            self._unknown.count_hold(DEFERRED)
            self.outbound.hold(
                job, DEFERRED, now - (read_time(job.headers, headers.FIRST_APPENDED_AT) or now), now
            )
        elif not isinstance(error, UnknownSchema):
            self._bury(job, f"the record is not an event: {error}", now)
        elif job.wake_at > now:
            self.outbound.forward(job, now)
        else:
            job.headers[headers.TASK_ID] = job.event["task_id"].encode()
            self._hold_unfit(job, str(error), now)

    def _bury(self, job: Job, reason: str, now: float) -> None:
        event = bury(job.event, reason, new_id(), now)
        handler = self.lines.handler(event["handler"])
        (handler.report if handler else self._unknown.record)(event)
        self.outbound.record(job, event, now)

    def _hold_unfit(self, job: Job, reason: str, now: float) -> None:
        """In a rolling deploy another worker, or this one's successor, may have the code."""
        since = read_time(job.headers, headers.HELD_SINCE) or now
        if now - since >= UNFIT_GRACE:
            self._bury(job, reason, now)
            return
        self._log.warning("holding task %s for up to an hour: %s", job.event["task_id"], reason)
        handler = self.lines.handler(job.event["handler"])
        (handler.metrics if handler else self._unknown).count_hold(UNFIT)
        job.headers[headers.HELD_SINCE] = write_time(since)
        self.outbound.hold(job, UNFIT, now - since, now)

    def _hold(self, handler: Handler, job: Job, cause: str, now: float) -> None:
        handler.metrics.count_hold(cause)
        self.outbound.hold(job, cause, now - (read_time(job.headers, headers.DUE_AT) or now), now)

    def _release(self, unwanted: Callable[[Job], bool]) -> None:
        jobs = self.intake.withdraw(unwanted) + self.leases.withdraw(unwanted)
        for line in list(self.lines.active):
            jobs += self._withdraw(line, unwanted)
        self.intake.release(jobs)

    def _withdraw(
        self, line: Line, unwanted: Callable[[Job], bool], keep: float = inf
    ) -> list[Job]:
        jobs = self.lines.withdraw(line, unwanted, keep)
        self._in_hand -= len(jobs)
        return jobs


def _is_stale(queued_by: float, job: Job) -> bool:
    """A suspect never is: it is known by its offset, so it must stay where it is."""
    return job.queued_at <= queued_by and job.offset not in job.partition.suspects


def _timed_out(handler: Handler, job: Job, traceback: str) -> Outcome:
    message = f"the attempt ran for longer than {format_duration(handler.policy.timeout)}"
    return Outcome(TIMED_OUT, new_id(), host(), job.started_at, "TimeoutError", message, traceback)
