"""Where a ready record goes: to a shorter tier, to its handler's queue, or back on hold."""

from dataclasses import dataclass, field
from math import inf

from kafka_retry.core.control import Control, Entry
from kafka_retry.core.decide import Policy, deadline_of, decide
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import (
    CALLER,
    DISCARDED,
    FAILED,
    GAVE_UP,
    KEY_NOTE,
    MAX_EVENT_BYTES,
    NOT_RETRYABLE,
    ORDER,
    OUTCOME,
    RESULT,
    RETRY_AFTER,
    RETRYING,
    RUNNING,
    SUBMITTED,
    Event,
    is_locked,
    is_task,
)
from kafka_retry.core.holds import DEFERRED, OUR_FAULT, UNFIT
from kafka_retry.core.leases import outcome_in
from kafka_retry.core.rules import parse_rule
from kafka_retry.handlers.handler import Handler
from kafka_retry.observe.logs import Throttled
from kafka_retry.settings import Settings
from kafka_retry.wire import headers
from kafka_retry.wire.codec import Undecodable, Unframe, UnknownSchema, Unresolved, encode
from kafka_retry.wire.ids import derived_id
from kafka_retry.wire.records import Write, cancellation, clip_junk, junk_in, read_task, wrap_junk
from kafka_retry.wire.schemas import ENCRYPTED_PREFIX
from kafka_retry.wire.sealing import why_locked
from kafka_retry.worker.engine.intake import Intake
from kafka_retry.worker.engine.job import JOB_OVERHEAD, Job, PastDeadline
from kafka_retry.worker.engine.keys import KeyRequests
from kafka_retry.worker.engine.leases import Leases
from kafka_retry.worker.engine.outbound import Outbound
from kafka_retry.worker.engine.outcomes import Outcomes
from kafka_retry.worker.engine.queue import LANE_LEEWAY, TaskQueue
from kafka_retry.worker.engine.queues import Queues
from kafka_retry.worker.engine.turns import Turns
from kafka_retry.worker.recovery.poison import PoisonDetector

_LARGEST_JOB = MAX_EVENT_BYTES + JOB_OVERHEAD  # a larger one might not fit its next topic
_CLOCKS_DIFFER = 1.0  # if a write seems to have taken longer than this
_SKEW_ERROR = 0.05
_REGISTRY_PAUSE = 0.5
_FAULT_PAUSE = 5.0
_WORD_KEPT = 7 * 86400.0  # of a discard that frees a key, for a worker that has its handler


@dataclass
class Router:
    _settings: Settings
    _control: Control
    _intake: Intake
    _queues: Queues
    _leases: Leases
    _outbound: Outbound
    _outcomes: Outcomes
    _poison: PoisonDetector
    _keys: KeyRequests
    _turns: Turns
    _unframe: Unframe | None
    _log: Throttled = field(default_factory=Throttled)

    def advance(self, job: Job, now: float) -> None:
        # The headers are enough to pass a record on, unless a marker might concern it.
        moves_on = job.wake_at > now or job.must_move
        may_pass = moves_on and not self._control.has_markers and job.size <= _LARGEST_JOB
        if may_pass and not self._must_encrypt(job):
            self._outbound.forward(job, now)
            return
        try:
            job.event = self._decode(job)
        except Undecodable as error:
            self._reject(job, error, now)
            return
        try:
            self._route(job, job.event, now)
        except Exception as error:  # the record is sound, and must not stop worker after worker
            self._outcomes.log_our_fault(job, error)
            if job.partition.kind.has_leases:
                self._read_again(job, now + _FAULT_PAUSE)
            else:
                self._outcomes.hold(None, job, OUR_FAULT, now)

    def _decode(self, job: Job) -> Event:
        if job.size > _LARGEST_JOB:
            raise Undecodable(f"it is larger than {MAX_EVENT_BYTES:,} bytes")
        try:
            keyring = self._settings.keyring
            task = read_task(job.value, job.headers, job.appended_at, keyring, self._unframe)
            if (junk := junk_in(task)) and not is_locked(
                task
            ):  # replayed in its encrypted wrapping
                job.value, job.key = junk
                return self._decode(job)
            return task
        except Undecodable:
            raise
        except Exception as error:
            raise Undecodable(f"reading it raised {type(error).__name__}") from None

    def _must_encrypt(self, job: Job) -> bool:
        return self._settings.keyring.encrypts and not (job.value or b"").startswith(
            ENCRYPTED_PREFIX
        )

    def _write_anew(self, job: Job) -> None:
        """So that whatever passes its value on, as a hop does, passes it on encrypted."""
        job.value = encode(job.event, self._settings.keyring)
        job.headers.pop(headers.SCHEMA_ID, None)
        job.headers.setdefault(headers.HANDLER, job.event["handler"].encode())

    def _read_again(self, job: Job, at: float) -> None:
        """Instead of a hold, since a lease or a result must keep its partition and its order."""
        self._intake.release([job])
        self._intake.pause(job.partition, at)

    def _route(self, job: Job, task: Event, now: float) -> None:
        """The event has the last word: headers may be missing or wrong."""
        handler = self._queues.handler(task["handler"])
        kind = task["kind"]
        if "sealed" in task and is_locked(task):
            self._wait_for_key(job, now)
            return
        if handler and is_task(task):
            handler.complete(task, is_new=kind in (SUBMITTED, FAILED))
        if self._must_encrypt(job):
            self._write_anew(job)
        if kind == RETRYING and job.appended_at - self._intake.skew > task["at"] + _CLOCKS_DIFFER:
            self._keep_delay(job, task, now)
        has_key = handler is not None and handler.unique and bool(task["key"])
        if kind in (RUNNING, RESULT):
            self._follow_lease(job, task, now)
        elif kind == KEY_NOTE:
            self._pass_on_note(handler if has_key else None, job, now)
        elif kind == DISCARDED and not handler and now < task["at"] + _WORD_KEPT:
            self._outcomes.hold(None, job, UNFIT, now)
        elif kind == DISCARDED:
            self._pass_on_note(handler if handler and handler.is_ordered else None, job, now)
        elif self._control.has_markers and self._is_marked(task, has_key):
            self._outcomes.close_marked(job, now)
        elif job.wake_at > now or job.must_move or (task["due_at"] > now and not has_key):
            self._outcomes.wait_until_due(job, now)
        elif not handler:
            self._outcomes.hold_unfit(job, f"no handler is named {task['handler']!r:.210}", now)
        elif task["kind"] == FAILED:
            self._apply_rule(handler, job, task, now)
        elif _is_in_order(handler, task):
            self._enter(self._queues.find(handler, ""), job, not self._poison.must_stay(job), now)
        elif self._outbound.copies.is_repeat(task):
            self._outbound.end_copy(job)
        elif self._outbound.copies.is_queued(job):
            self._outbound.settle(job)
        elif self._poison.is_looking and self._poison.is_guilty(job):
            self._outcomes.bury_poison(job, now)
        else:
            self._queue(handler, job, task, now)

    def _keep_delay(self, job: Job, task: Event, now: float) -> None:
        """A retry's delay is not cut short because its writer's clock was behind ours."""
        appended_at = headers.read_time(job.headers, headers.FIRST_APPENDED_AT) or job.appended_at
        sent_at = headers.read_time(job.headers, headers.SENT_AT) or task["at"]
        behind = appended_at - self._intake.skew - sent_at
        wake_at = task["due_at"] + behind + _SKEW_ERROR
        if behind > _CLOCKS_DIFFER and wake_at > max(now, job.wake_at):
            job.wake_at, job.headers[headers.WAKE_AT] = wake_at, headers.write_time(wake_at)

    def _wait_for_key(self, job: Job, now: float) -> None:
        task = job.event
        if job.partition.kind.has_leases:
            self._log.warning("%s is waiting: %s", job.partition, why_locked(task))
            self._read_again(job, now + _FAULT_PAUSE)
        elif is_task(task) and self._control.is_marked(task):
            self._outcomes.close_marked(job, now)
        elif job.wake_at > now or job.must_move:
            self._outbound.forward(job, now)
        elif is_task(task):
            self._outcomes.hold_unfit(job, why_locked(task), now)
        else:
            self._outcomes.hold(None, job, UNFIT, now)

    def _is_marked(self, task: Event, has_key: bool) -> bool:
        """A cancel that came late leaves a `unique` task to the key table, which knows whether it
        stands in for a task that was stored after that cancel."""
        marker = self._control.canceller(task)
        is_sure = marker is not None and not (has_key and marker.before < inf)
        return is_sure or self._control.is_superseded(task)

    def _pass_on_note(self, handler: Handler | None, job: Job, now: float) -> None:
        if not handler:
            self._outbound.settle(job)
        elif job.wake_at > now:
            self._outbound.forward(job, now)
        else:
            self._enter(self._queues.find(handler, ""), job, False, now)

    def _follow_lease(self, job: Job, event: Event, now: float) -> None:
        if not job.partition.kind.has_leases:
            self._outcomes.bury(job, "leases and results belong on the leases topic", now)
        elif event["kind"] == RUNNING:
            if result := self._leases.open(job, self._intake.skew):
                self._follow_lease(result, result.event, now)
        elif lease := self._leases.close(job, now):
            ended_at = min(self._intake.latest_time_of(job.appended_at), now)
            try:
                self._end_lease(lease, event, ended_at, now)
            except ConfigError as error:  # its rule is from a later version
                self._outcomes.bury(lease, str(error), now)
            except Exception:
                self._intake.release([lease])
                raise

    def _end_lease(self, lease: Job, result: Event, ended_at: float, now: float) -> None:
        task = lease.event
        event_id = derived_id(task["task_id"], task["generation"], result["attempt"])
        outcome = outcome_in(result, task, event_id, ended_at)
        handler = self._queues.handler(task["handler"])
        if task["secrets"] or (handler and handler.has_secrets):
            outcome.hide()
        if handler and not result["reason"]:
            queue = self._queues.find(handler, task["lane"])
            self._outcomes.attempted(queue, lease, outcome, now, ended_at)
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
        """Schedule a failure from a producer that knows no rule, such as another language's."""
        failed_at = task["due_at"] = min(self._intake.latest_time_of(task["created_at"]), now)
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
            event = decide(task, outcome, handler.in_force.policy, failed_at)
        except ConfigError as error:  # its own rule
            self._outcomes.hold_unfit(job, str(error), now)
            return
        handler.report(event)
        self._outbound.record(job, event, now)

    def _queue(self, handler: Handler, job: Job, task: Event, now: float) -> None:
        task["due_at"] = task["due_at"] or min(task["created_at"] - self._intake.skew, now)
        job.deadline = deadline_of(task, handler.in_force.policy) or inf
        # One that is marked is here only to ask the key table, and nothing may delay that.
        is_marked = handler.unique and self._control.is_marked(task)
        if job.deadline < now and not is_marked:
            self._outcomes.not_attempted(handler, job, PastDeadline(), now)
            return
        if not task["attempt"]:
            # A crash can repeat a move between tiers, so a record that has moved may exist twice.
            moved = headers.FIRST_APPENDED_AT in job.headers
            job.may_have_run = moved or job.appended_at <= job.partition.doubt_until
        self._outbound.copies.note_queued(job)
        queue = self._queues.find(handler, task["lane"])
        must_stay = is_marked or (self._poison.must_stay(job) and not queue.paused)
        self._enter(queue, job, task["due_at"] <= now and not must_stay, now)

    def _enter(self, queue: TaskQueue, job: Job, is_paced: bool, now: float) -> None:
        """One that is not `is_paced` is let in despite a pause or a crowded lane."""
        quota = queue.quota
        if (
            is_paced
            and job.handler_id not in quota.ids
            and any(map(self._intake.is_behind, quota.ids))
        ):
            job.headers |= headers.headers_of(job.event)  # by which it can be passed over
            self._outcomes.move(job, now)
        elif quota.overflows or (is_paced and self._is_crowded(queue, job, now)):
            job.headers |= headers.headers_of(job.event)
            self._outcomes.step_aside(queue, job, now)
        elif queue.handler.unique and job.event["key"]:
            self._queues.put(queue, job, now, needs_key=True)
            self._keys.ask(queue, job)
        elif _is_in_order(queue.handler, job.event):
            job.event["due_at"] = max(job.event["due_at"], job.event["at"])
            self._queues.put(queue, job, now, needs_key=True)
            self._turns.ask(queue, job.event["extra"][ORDER], job)
        else:
            self._queues.put(queue, job, now)

    def _is_crowded(self, queue: TaskQueue, job: Job, now: float) -> bool:
        if self._queues.must_hold_all(queue) or self._queues.once:
            return self._queues.must_hold_all(queue)
        if queue.handler.has_lanes and queue.tasks:
            # One that is back for its place in the lane would otherwise leave a gap there.
            leeway = LANE_LEEWAY if headers.WAKE_AT in job.headers else 1
            if queue.waiting >= leeway * queue.lane_depth(now):
                return True
        return job.is_excess

    def _reject(self, job: Job, error: Undecodable, now: float) -> None:
        partition = job.partition
        origin = f"{partition.topic}/{partition.number}/{job.offset}"
        job.event = wrap_junk(Write(partition.topic, job.value, job.key, job.headers), origin, now)
        clipped = ""
        if self._settings.keyring.encrypts and job.size > 2 * MAX_EVENT_BYTES:
            clipped = clip_junk(job.event)  # since it will no longer compress
        if isinstance(error, Unresolved) and partition.kind.has_leases:
            self._read_again(job, now + _REGISTRY_PAUSE)
        elif isinstance(error, Unresolved):
            self._outcomes.hold(None, job, DEFERRED, now)
        elif not isinstance(error, UnknownSchema):
            self._outcomes.bury(job, f"the record is not an event: {error}{clipped}", now)
        elif job.wake_at > now:
            self._outbound.forward(job, now)
        else:
            job.headers[headers.TASK_ID] = job.event["task_id"].encode()
            self._outcomes.hold_unfit(job, str(error), now)


def _is_in_order(handler: Handler, task: Event) -> bool:
    return handler.is_ordered and ORDER in task["extra"]
