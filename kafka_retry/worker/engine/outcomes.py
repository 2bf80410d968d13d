"""The ways in which a job leaves the worker: attempted, cancelled, buried, or back to a tier."""

import traceback
from random import Random

from kafka_retry.core.control import HOLDING, SUPERSEDE, Control, Entry
from kafka_retry.core.decide import Outcome, bury, decide
from kafka_retry.core.event import DEAD, RETRYING, SUCCEEDED, Event, clip, is_locked
from kafka_retry.core.holds import DEFERRED, LONGEST_HOLD, OUR_FAULT, UNFIT, UNFIT_GRACE, hold_for
from kafka_retry.handlers.arguments import Unfit
from kafka_retry.handlers.diagnostics import host
from kafka_retry.handlers.handler import Handler
from kafka_retry.handlers.payloads import Unreadable
from kafka_retry.handlers.records import why_too_large
from kafka_retry.observe.logs import Throttled
from kafka_retry.observe.metrics import HandlerMetrics
from kafka_retry.settings import Settings
from kafka_retry.wire import headers
from kafka_retry.wire.entries import put
from kafka_retry.wire.headers import read_time, write_time
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import cancellation, history_write, hold_note, junk_in, merging
from kafka_retry.worker.engine.job import CONSUMED, Deferred, Job, PastDeadline, Poison, Result
from kafka_retry.worker.engine.keys import KeyRequests
from kafka_retry.worker.engine.outbound import Outbound
from kafka_retry.worker.engine.queue import TaskQueue
from kafka_retry.worker.engine.queues import Queues

_ANNOUNCE_INTERVAL = 600.0
_SHORTEST_STEP = 0.2


class Outcomes:
    def __init__(
        self,
        settings: Settings,
        control: Control,
        queues: Queues,
        outbound: Outbound,
        keys: KeyRequests,
        random: Random,
    ) -> None:
        self.attempts, self._settings = 0, settings
        self._topics, self._control, self._queues = settings.topics, control, queues
        self._outbound, self._keys, self._random = outbound, keys, random
        self._announce_at = 0.0
        self._unknown = HandlerMetrics(settings.namespace, "")
        self._log = Throttled()

    def end(
        self, queue: TaskQueue, job: Job, result: Result | None, now: float, ended_at: float = 0.0
    ) -> None:
        """Carry on the task of a job that was started. With no result, it will run again."""
        if job.leased:
            self._outbound.note(job)
        elif result is CONSUMED:  # after its key was blocked, and so as a task after all
            outcome = Outcome(SUCCEEDED, new_id(), host(), job.started_at)
            self.attempted(queue, job, outcome, now, ended_at)
        elif isinstance(result, Outcome):
            self.attempted(queue, job, result, now, ended_at)
        elif result is None:
            self.move(job, now)
        else:
            self.not_attempted(queue.handler, job, result, now)

    def attempted(
        self, queue: TaskQueue, job: Job, outcome: Outcome, now: float, ended_at: float = 0.0
    ) -> None:
        self.attempts += 1
        handler = queue.handler
        if queue.breaker or handler.has_lanes:
            self._queues.record_attempt(queue, outcome, now)
        event = decide(job.event, outcome, handler.in_force.policy, ended_at or now)
        if event["kind"] == RETRYING and handler.consumes and (why := why_too_large(event)):
            event |= {"kind": DEAD, "due_at": 0.0, "reason": why}
        if (
            self._control.has_markers
            and outcome.name != SUCCEEDED
            and self._control.is_marked(event)
        ):
            handler.metrics.count_attempt(event)
            self.close_marked(job, now, event)
        else:
            handler.report(event)
            self._record(handler, job, event, now)

    def not_attempted(self, handler: Handler, job: Job, why: BaseException, now: float) -> None:
        match why:
            case PastDeadline():
                self.bury(job, "its deadline has passed", now)
            case Poison():
                self.bury_poison(job, now)
            case Unreadable():
                self.bury(job, f"the record cannot be read: {why}", now)
            case Deferred():
                self.hold(handler, job, DEFERRED, now)
            case Unfit():
                self.hold_unfit(job, str(why), now)
            case _:
                self.log_our_fault(job, why)
                self.hold(handler, job, OUR_FAULT, now)

    def log_our_fault(self, job: Job, error: BaseException) -> None:
        """Without the error's text, which may quote a secret."""
        frames = "".join(traceback.format_tb(error.__traceback__))
        place = f"{job.partition} at {job.offset}"
        self._log.error("%s is kept, since it raised %s:\n%s", place, type(error).__name__, frames)

    def wait_until_due(self, job: Job, now: float) -> None:
        job.headers |= headers.headers_of(job.event)
        if job.event["due_at"] > job.wake_at:
            job.wake_at = job.event["due_at"]
            job.headers.pop(headers.WAKE_AT, None)
        self._outbound.forward(job, now)

    def close_marked(self, job: Job, now: float, *attempted: Event) -> None:
        """A marker cancels the task, or says that another copy carries it on."""
        if marker := self._control.canceller(attempted[0] if attempted else job.event):
            self.cancel(job, marker, now, *attempted)
        else:
            self._keys.release(job, now)
            self._outbound.note(job, aside=attempted)

    def cancel(self, job: Job, why: Entry, now: float, *attempted: Event) -> None:
        event = cancellation(attempted[0] if attempted else job.event, why, now)
        self._ended(self._queues.handler(event["handler"]), job, event)
        self._outbound.note(job, *attempted, event)

    def merge(self, job: Job, holder: str, now: float) -> None:
        merged, absorbed = merging(job.event, holder, now)
        self._outbound.note(job, merged, aside=[absorbed])

    def bury(self, job: Job, reason: str, now: float) -> None:
        event = bury(job.event, reason, new_id(), now)
        handler = self._queues.handler(event["handler"])
        (handler.report if handler else self._unknown.record)(event)
        self._record(handler, job, event, now)

    def bury_poison(self, job: Job, now: float) -> None:
        """Each death may have left a lease or a copy behind, which a marker then stops."""
        task = job.event
        if not job.turn:  # whose key's row stops them
            key = SUPERSEDE, task["task_id"]
            job.afterwards = put(self._topics, key, task["generation"], host())
        self.bury(job, "it killed the worker's process, again and again", now)

    def hold_unfit(self, job: Job, reason: str, now: float) -> None:
        """In a rolling deploy another worker, or this one's successor, may have the code.

        One that only lacks its encryption key waits for as long as that takes.
        """
        since = read_time(job.headers, headers.HELD_SINCE) or now
        if now - since >= UNFIT_GRACE and not is_locked(job.event):
            self.bury(job, reason, now)
            return
        self._log.warning("holding task %s: %s", job.event["task_id"], reason)
        if headers.HELD_SINCE not in job.headers and not junk_in(job.event):
            note = hold_note(job.event, reason, now)
            self._outbound.announce(history_write(note, self._settings))
        if now >= self._announce_at:  # so that `status` knows to look for such tasks
            self._announce_at = now + _ANNOUNCE_INTERVAL
            self._outbound.announce(put(self._topics, (HOLDING,), True, host()))
        job.headers[headers.HELD_SINCE] = write_time(since)
        job.headers[headers.HELD_BECAUSE] = clip(reason, 300).encode()
        self._hold(self._queues.handler(job.event["handler"]), job, UNFIT, since, now)

    def step_aside(self, queue: TaskQueue, job: Job, now: float) -> None:
        """Hold a task that its queue has no room for."""
        place = queue.next_place(now) if queue.handler.has_lanes else None
        if place is None or place > now + LONGEST_HOLD:
            self.hold(queue.handler, job, queue.cause, now)
        else:
            self._hold_until(queue.handler, job, queue.cause, max(place, now + _SHORTEST_STEP), now)

    def move(self, job: Job, now: float) -> None:
        """To the end of the log, where it keeps nothing from being committed."""
        self._keys.release(job, now)
        self._outbound.forward(job, now)

    def hold(self, handler: Handler | None, job: Job, cause: str, now: float) -> None:
        due_at = read_time(job.headers, headers.DUE_AT)
        since = due_at or read_time(job.headers, headers.FIRST_APPENDED_AT) or now
        self._hold(handler, job, cause, since, now)

    def _hold(
        self, handler: Handler | None, job: Job, cause: str, since: float, now: float
    ) -> None:
        wake_at = now + hold_for(cause, now - since, self._random.random())
        self._hold_until(handler, job, cause, wake_at, now)

    def _hold_until(
        self, handler: Handler | None, job: Job, cause: str, wake_at: float, now: float
    ) -> None:
        (handler.metrics if handler else self._unknown).count_hold(cause)
        if cause == UNFIT and not junk_in(job.event):
            job.key = None  # which would bring it back to this worker every time
        job.wake_at = min(wake_at, job.deadline + 0.001) if job.deadline > now else wake_at
        job.headers[headers.WAKE_AT] = write_time(job.wake_at)
        self._keys.release(job, job.wake_at)
        self._outbound.forward(job, now)

    def _record(self, handler: Handler | None, job: Job, event: Event, now: float) -> None:
        self._ended(handler, job, event)
        self._outbound.record(job, event, now)

    def _ended(self, handler: Handler | None, job: Job, event: Event) -> None:
        if job.turn:
            job.turn.ended(job, event)
        elif handler and handler.unique and event["key"]:
            self._keys.ended(job, event)
