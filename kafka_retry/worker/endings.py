"""The ways in which a job leaves the worker: concluded, fenced, buried, or back to a tier."""

from kafka_retry.core.admit import DEFERRED, UNFIT, UNFIT_GRACE
from kafka_retry.core.control import Control, Entry
from kafka_retry.core.decide import Outcome, bury, decide
from kafka_retry.core.event import FAILED, SUCCEEDED, TIMED_OUT, Event
from kafka_retry.handlers.handler import Handler
from kafka_retry.observe.logs import Throttled
from kafka_retry.observe.metrics import HandlerMetrics
from kafka_retry.wire import headers
from kafka_retry.wire.headers import read_time, write_time
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import cancellation, hold_note, merging
from kafka_retry.worker.attempts import PastDeadline
from kafka_retry.worker.line import Line
from kafka_retry.worker.lines import Lines
from kafka_retry.worker.outbound import Outbound
from kafka_retry.worker.partition import Job
from kafka_retry.worker.unique import Admitted, Deferred, Merged


class Endings:
    def __init__(self, namespace: str, control: Control, lines: Lines, outbound: Outbound) -> None:
        self.attempts = 0
        self._control, self._lines, self._outbound = control, lines, outbound
        self._unknown = HandlerMetrics(namespace, "")
        self._log = Throttled()

    def conclude(
        self, line: Line, job: Job, outcome: Outcome, now: float, ended_at: float = 0.0
    ) -> None:
        self.attempts += 1
        if line.breaker:
            line.breaker.record(outcome.name in (FAILED, TIMED_OUT))
            line.set_rate()
        event = decide(job.event, outcome, line.handler.policy, ended_at or now)
        if self._control.has_fences and outcome.name != SUCCEEDED and self.is_fenced(event):
            line.handler.metrics.count_attempt(event)
            self.close_fenced(job, now, event)
        else:
            line.handler.report(event)
            self._outbound.record(job, event, now)

    def not_attempted(self, handler: Handler, job: Job, why: Exception, now: float) -> None:
        match why:
            case PastDeadline():
                self.bury(job, "its deadline has passed", now)
            case Deferred():
                self.hold(handler, job, DEFERRED, now)
            case Admitted():
                self.wait_until_due(job, now)
            case Merged(holder):
                self._outbound.note(job, *merging(job.event, holder, now))
            case _:
                self.hold_unfit(job, str(why), now)

    def wait_until_due(self, job: Job, now: float) -> None:
        job.headers |= headers.headers_of(job.event)
        if job.event["due_at"] > job.wake_at:
            job.wake_at = job.event["due_at"]
            job.headers.pop(headers.WAKE_AT, None)
        self._outbound.forward(job, now)

    def _canceller(self, task: Event) -> Entry | None:
        handler = self._lines.handler(task["handler"])
        return self._control.canceller(task, handler.names if handler else ())

    def is_fenced(self, task: Event) -> bool:
        return self._control.is_superseded(task) or self._canceller(task) is not None

    def close_fenced(self, job: Job, now: float, *attempted: Event) -> None:
        task = attempted[0] if attempted else job.event
        fence = self._canceller(task)
        self._outbound.note(job, *attempted, *([cancellation(task, fence, now)] if fence else []))

    def bury(self, job: Job, reason: str, now: float) -> None:
        event = bury(job.event, reason, new_id(), now)
        handler = self._lines.handler(event["handler"])
        (handler.report if handler else self._unknown.record)(event)
        self._outbound.record(job, event, now)

    def hold_unfit(self, job: Job, reason: str, now: float) -> None:
        """In a rolling deploy another worker, or this one's successor, may have the code."""
        since = read_time(job.headers, headers.HELD_SINCE) or now
        if now - since >= UNFIT_GRACE:
            self.bury(job, reason, now)
            return
        self._log.warning("holding task %s for up to an hour: %s", job.event["task_id"], reason)
        handler = self._lines.handler(job.event["handler"])
        (handler.metrics if handler else self._unknown).count_hold(UNFIT)
        is_news = headers.HELD_SINCE not in job.headers and job.event["arguments"]
        notes = [hold_note(job.event, reason, now)] if is_news else []
        job.headers[headers.HELD_SINCE] = write_time(since)
        self._outbound.hold(job, UNFIT, now - since, now, *notes)

    def hold(self, handler: Handler | None, job: Job, cause: str, now: float) -> None:
        (handler.metrics if handler else self._unknown).count_hold(cause)
        due_at = read_time(job.headers, headers.DUE_AT)
        since = due_at or read_time(job.headers, headers.FIRST_APPENDED_AT) or now
        self._outbound.hold(job, cause, now - since, now)
