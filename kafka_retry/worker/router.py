"""Where a ready record goes: to a shorter tier, to its handler's line, or back on hold."""

from dataclasses import dataclass
from math import inf

from kafka_retry.core.admit import DEFERRED
from kafka_retry.core.control import Control, Entry
from kafka_retry.core.decide import Policy, decide
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import (
    CALLER,
    FAILED,
    GAVE_UP,
    MAX_EVENT_BYTES,
    NOT_RETRYABLE,
    OUTCOME,
    RESULT,
    RETRY_AFTER,
    RUNNING,
    SUBMITTED,
    Event,
)
from kafka_retry.core.leases import outcome_in
from kafka_retry.core.rules import parse_rule
from kafka_retry.handlers.handler import Handler
from kafka_retry.handlers.secrets import Stored
from kafka_retry.settings import Settings
from kafka_retry.wire import headers
from kafka_retry.wire.codec import Undecodable, Unframe, UnknownSchema, Unresolved
from kafka_retry.wire.headers import read_text
from kafka_retry.wire.ids import derived_id
from kafka_retry.wire.records import Write, cancellation, read_task, wrap_junk
from kafka_retry.worker.endings import Endings
from kafka_retry.worker.intake import Intake
from kafka_retry.worker.leases import Leases
from kafka_retry.worker.lines import Lines
from kafka_retry.worker.outbound import Outbound
from kafka_retry.worker.partition import JOB_OVERHEAD, Job
from kafka_retry.worker.poison import is_guilty

_LARGEST_JOB = MAX_EVENT_BYTES + JOB_OVERHEAD  # a larger one might not fit its next topic
_REGISTRY_PAUSE = 0.5


@dataclass
class Router:
    _settings: Settings
    _control: Control
    _intake: Intake
    _lines: Lines
    _leases: Leases
    _outbound: Outbound
    _endings: Endings
    _unframe: Unframe | None
    _crowded_until: float = 0.0  # after one task is refused, others probably will be

    def advance(self, job: Job, now: float) -> None:
        # The headers are enough to pass a record on, unless a fence might concern it.
        if not self._control.has_fences and job.size <= _LARGEST_JOB:
            if job.wake_at > now:
                self._outbound.forward(job, now)
                return
            if now < self._crowded_until and self._hold_undecoded(job, now):
                return
        try:
            if job.size > _LARGEST_JOB:
                raise Undecodable(f"it is larger than {MAX_EVENT_BYTES:,} bytes")
            job.event = read_task(job.value, job.headers, job.appended_at, self._unframe)
            self._route(job, job.event, now)
        except Undecodable as error:
            self._reject(job, error, now)
        except Exception as error:  # no record may stop a worker, and then each of its heirs
            self._reject(job, Undecodable(f"reading it raised {type(error).__name__}"), now)

    def _hold_undecoded(self, job: Job, now: float) -> bool:
        handler = self._lines.handler(read_text(job.headers, headers.HANDLER))
        if not handler or (handler.has_lanes and headers.LANE not in job.headers):
            return False
        lane = read_text(job.headers, headers.LANE) if handler.has_lanes else ""
        if cause := self._lines.find(handler, lane).refusal(now):
            self._endings.hold(handler, job, cause, now)
        return bool(cause)

    def _route(self, job: Job, task: Event, now: float) -> None:
        """The event has the last word: headers may be missing or wrong."""
        handler = self._lines.handler(task["handler"])
        if handler and task["kind"] in (SUBMITTED, FAILED):
            handler.complete(task)
        if task["kind"] in (RUNNING, RESULT):
            self._follow_lease(job, task, now)
        elif self._control.has_fences and self._endings.is_fenced(task):
            self._endings.close_fenced(job, now)
        elif job.wake_at > now or (
            task["due_at"] > now and not (handler and handler.unique and task["key"])
        ):
            self._endings.wait_until_due(job, now)
        elif not handler:
            self._endings.hold_unfit(job, f"no handler is named {task['handler']!r:.210}", now)
        elif task["kind"] == FAILED:
            self._apply_rule(handler, job, task, now)
        elif job.partition.suspects and is_guilty(job):
            self._endings.bury(job, "it killed the worker's process, again and again", now)
        else:
            self._queue(handler, job, task, now)

    def _follow_lease(self, job: Job, event: Event, now: float) -> None:
        if job.partition.topic != self._settings.topics.leases:
            self._endings.bury(job, "leases and results belong on the leases topic", now)
        elif event["kind"] == RUNNING:
            self._leases.open(job, self._intake.skew)
        elif lease := self._leases.close(job, event):
            # The broker rounds its times down to a millisecond, which would make the retry early.
            ended_at = min(job.appended_at + 0.001 - self._intake.skew, now)
            try:
                self._end_lease(lease, event, ended_at, now)
            except Exception as error:  # such as a rule from a later version
                self._endings.bury(lease, f"its result raised {type(error).__name__}", now)

    def _end_lease(self, lease: Job, result: Event, ended_at: float, now: float) -> None:
        task = lease.event
        event_id = derived_id(task["task_id"], task["generation"], result["attempt"])
        outcome = outcome_in(result, task, event_id, ended_at)
        if task["secrets"]:
            outcome.hide(Stored(task["arguments"], task["secrets"]).hider())
        handler = self._lines.handler(task["handler"])
        if handler and not result["reason"]:
            line = self._lines.find(handler, task["lane"] if handler.has_lanes else "")
            self._endings.conclude(line, lease, outcome, now, ended_at)
            return
        # This worker may lack the handler, which only its next attempt needs.
        rule = parse_rule(self._settings.rule, self._settings.timezone)
        ended = decide(task, outcome, Policy(rule, 0, self._settings.max_retry_after), ended_at)
        if result["reason"]:
            dropped = cancellation(ended, Entry(result["reason"], CALLER, now), now)
            self._outbound.note(lease, ended, dropped)
        else:
            self._outbound.record(lease, ended, now)

    def _apply_rule(self, handler: Handler, job: Job, task: Event, now: float) -> None:
        """To a failure from a producer that knows no rule."""
        failed_at = task["due_at"] = min(task["created_at"] - self._intake.skew, now)
        event_id = derived_id(task["task_id"], task["generation"], task["attempt"], FAILED)
        outcome = outcome_in(
            task | {"due_at": 0.0}, task | {"started_at": inf}, event_id, failed_at
        )
        extra = task["extra"] = dict(task["extra"])
        if (name := extra.pop(OUTCOME, FAILED)) in (GAVE_UP, NOT_RETRYABLE):
            outcome.name = name
        if (delay := extra.pop(RETRY_AFTER, "")).replace(".", "", 1).isdecimal():
            outcome.retry_after = float(delay)
        try:
            event = decide(task, outcome, handler.policy, failed_at)
        except ConfigError as error:  # its own rule
            self._endings.hold_unfit(job, str(error), now)
            return
        handler.report(event)
        self._outbound.record(job, event, now)

    def _queue(self, handler: Handler, job: Job, task: Event, now: float) -> None:
        task["due_at"] = task["due_at"] or min(task["created_at"] - self._intake.skew, now)
        if handler.has_lanes and not task["lane"]:
            handler.complete(task)
        line = self._lines.find(handler, task["lane"] if handler.has_lanes else "")
        if cause := line.refusal(now):
            self._crowded_until = now + 1
            job.headers |= headers.headers_of(task)
            self._endings.hold(handler, job, cause, now)
            return
        if not task["attempt"]:
            # A record that has been written twice may exist twice.
            moved = headers.FIRST_APPENDED_AT in job.headers
            job.may_have_run = moved or job.appended_at <= job.partition.doubt_until
        self._lines.put(line, job, now)

    def _reject(self, job: Job, error: Undecodable, now: float) -> None:
        partition = job.partition
        origin = f"{partition.topic}/{partition.number}/{job.offset}"
        job.event = wrap_junk(Write(partition.topic, job.value, job.key, job.headers), origin, now)
        if isinstance(error, Unresolved) and partition.topic == self._settings.topics.leases:
            self._intake.release([job])  # it means something only here, and in its order
            self._intake.pause(partition, now + _REGISTRY_PAUSE)
        elif isinstance(error, Unresolved):
            self._endings.hold(None, job, DEFERRED, now)
        elif not isinstance(error, UnknownSchema):
            self._endings.bury(job, f"the record is not an event: {error}", now)
        elif job.wake_at > now:
            self._outbound.forward(job, now)
        else:
            job.headers[headers.TASK_ID] = job.event["task_id"].encode()
            self._endings.hold_unfit(job, str(error), now)
