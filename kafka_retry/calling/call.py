"""An original call, from its first attempt, through any local retries, to what must be stored."""

from contextlib import suppress
from typing import Any

from kafka_retry.calling.lease import Lease
from kafka_retry.calling.nesting import Failure, Frame
from kafka_retry.calling.sender import Sender, why_not_stored
from kafka_retry.core.attempt import running
from kafka_retry.core.decide import Outcome, decide
from kafka_retry.core.errors import Unavailable
from kafka_retry.core.event import (
    CALLER,
    DEAD,
    FAILED,
    MASK,
    NOT_RETRYABLE,
    RETRYING,
    SUCCEEDED,
    UNKNOWN,
    Event,
)
from kafka_retry.core.keys import SECRET
from kafka_retry.core.leases import Token
from kafka_retry.handlers.arguments import Unstorable
from kafka_retry.handlers.diagnostics import FailedResult, host
from kafka_retry.handlers.fingerprint import fingerprint
from kafka_retry.handlers.handler import Handler
from kafka_retry.handlers.signature import Args, Kwargs
from kafka_retry.handlers.values import Refused
from kafka_retry.observe.logs import log
from kafka_retry.wire.ids import new_id


class Call(Frame):
    """`returned` and `raised` give the seconds until a local retry, or `None` if it is over."""

    __slots__ = (
        "_began_at",
        "_captured",
        "_declared",
        "_earlier",
        "_error",
        "_failure",
        "_lease",
        "_pending",
        "_result",
        "_sender",
        "_started_at",
        "_why_not",
        "args",
        "enabled",
        "kwargs",
    )

    def __init__(
        self, sender: Sender, handler: Handler, args: Args, kwargs: Kwargs, task_id: str | None
    ) -> None:
        self._sender, self._declared = sender, handler
        self.args, self.kwargs = args, kwargs
        self._captured = handler.arguments.capture(args, kwargs)
        if isinstance(outer := running.get(), Frame):
            task_id = task_id or outer.inner_id(handler.name, self._fingerprint())
            super().__init__(task_id, handler.name, outer.number, outer.is_retry, "")
        else:
            super().__init__(task_id or new_id(), handler.name, 1, False, "")
        self.enabled = handler.in_force.enabled
        if handler.has_secrets and self.enabled and not handler.in_force.local_only:
            sender.check_secrets(handler.name)  # now, and not first in an outage
        self._earlier: list[Event] = []  # attempts that were retried locally
        self._error: BaseException | None = None
        self._failure: Failure | None = None
        self._why_not = ""
        self._lease: Lease | None = None
        self._began_at = self._started_at = sender.clock.now()
        if handler.arguments.untried:
            self._warn_if_unstorable()

    @property
    def key(self) -> str | None:
        """Worked out only if it is asked for, which a call that succeeds seldom does."""
        return self._declared.bind(*self._captured)[1] or None

    def take_lease(self, began: float | None = None) -> None:
        """Store the call before it runs. If that fails, it does not run."""
        handler = self._declared
        if not self.enabled:
            self.token = (
                str(Token(self.task_id, 0, self.number, 0)) if handler.late_result else None
            )
            return
        try:
            if (task := self._task()) and not self._why_not:
                self._lease = Lease(self._sender, handler, task, CALLER, began)
                self.token = str(self._lease.token) if handler.late_result else None
        except Exception as error:
            self._why_not = why_not_stored(error)
        if self._why_not:
            raise self._sender.refusal(handler.name, self._why_not, [self.task_id])

    def returned(self, result: Any) -> float | None:
        self._result = result
        handler = self._declared
        if handler.retry_if and self.enabled and (failed := handler.failure_in(result)):
            return self.raised(failed)
        self.close_span(None)
        self._error = self._failure = None
        if self._earlier:
            outcome = self._success()
            self._end_locally(
                decide(
                    self._earlier[-1], outcome, handler.in_force.policy, self._sender.clock.now()
                )
            )
        return None

    def raised(self, error: BaseException) -> float | None:
        self._error, self._failure = error, None
        try:
            self.close_span(error)
            if self._declared.has_secrets:
                self.met_a_secret(error)
            return self._plan_for(error) if self.enabled else None
        except Exception as ours:
            if not self._lease:  # which would bring the retry at its deadline
                why = why_not_stored(ours)
                self._failure = Failure(self._sender, self._declared, error, None, why, [])
            return None

    def _plan_for(self, error: BaseException) -> float | None:
        handler, now = self._declared, self._sender.clock.now()
        name = handler.classify(error)
        if name == NOT_RETRYABLE and self.failed_to_close and isinstance(error, Exception):
            name = FAILED
        # An error that is not retried makes no task, so it is described only for listeners.
        wanted = self._earlier or self._lease or handler.extensions.listeners
        unheard = name == NOT_RETRYABLE and not wanted
        never_ran = not self._lease and handler.signature.is_mismatch(error, *self._captured)
        task = None if unheard or never_ran else self._task()
        if task is None:
            return None
        if task["secrets"]:
            self.met_a_secret(error)
        outcome = handler.outcome_of(error, name, self._started_at, self.has_met_a_secret)
        final = decide(task | {"step": 0}, outcome, handler.in_force.policy, now)
        final["actor"] = CALLER
        if self._lease:
            self._failure = Failure(
                self._sender, handler, error, final, "", [], (self._lease, outcome)
            )
            if not isinstance(error, Exception):  # cut short, so nobody knows how far it got
                outcome.name = UNKNOWN
                self._failure.event = decide(task, outcome, handler.in_force.policy, now)
            elif name == NOT_RETRYABLE:
                self._failure.dropped_because = "its error went to the caller"
        if name == NOT_RETRYABLE and not self._earlier:
            if isinstance(error, Exception):
                handler.extensions.tell(handler.name, final | {"task_id": "", "reason": ""})
            return None
        if self._lease:
            return None
        event = None if self._why_not else final
        self._failure = Failure(self._sender, handler, error, event, self._why_not, self._earlier)
        if handler.in_force.local_policy.rule.retries or handler.in_force.local_only:
            return self._local_pause(task, outcome, now)
        return None

    def again(self) -> None:
        """Begin a local retry, with the arguments as they were at first."""
        assert self._error is not None
        self.drop_covered(self._error)
        self._earlier.append(self._pending)
        self._declared.report(self._pending)
        self.args, self.kwargs = self._declared.arguments.capture(*self._captured)
        self.number, self.is_retry, self.failed_to_close = self.number + 1, True, False
        self._inner_calls.clear()
        self._started_at = self._sender.clock.now()
        self.open_span()

    def interrupted(self, error: BaseException) -> None:
        """The wait for a local retry was cut short. The failure before it goes to Kafka."""
        self._error = error
        if self._declared.in_force.local_only:
            self._failure = None

    def finish(self, suppressing: bool) -> list[Failure]:
        """What to store, now that the call is over."""
        if not (own := self._failure):
            return self.to_store()
        covered_by = own.error if own.event and not own.dropped_because else None
        if suppressing and self._error is own.error and not isinstance(own.error, FailedResult):
            passes_through = own.event is not None and own.event["outcome"] in (
                NOT_RETRYABLE,
                UNKNOWN,
            )
            if not passes_through:
                self._error, self._result = FailedResult(None, True), None
                return [*self.to_store(covered_by), own]
        return self.to_store(covered_by, own)

    def must_wait_for_last_words(self) -> bool:
        """For a call that succeeded. What can be said without waiting is said here."""
        handler = self._declared
        if (
            not (self._lease or (handler.unique and self.enabled))
            or self._error is not None
            or self._failure
        ):
            return False
        if self._lease and (
            handler.late_result or self._lease.end_without_waiting(self._success())
        ):
            self._lease = None
        return bool(self._lease or handler.unique)

    def last_words(self, began: float | None = None) -> None:
        if self._lease:
            self._lease.end(self._success(), began=began)
        if self._declared.unique and (key := self.key):
            try:
                self._sender.note_success(self.handler, key, self._began_at, began)
            except Unavailable as error:
                shown = MASK if key.startswith(SECRET) else key
                log.error(
                    "open tasks of %s, key %r, were not closed: %s", self.handler, shown, error
                )

    def _success(self) -> Outcome:
        return Outcome(SUCCEEDED, new_id(), host(), self._started_at)

    def result(self) -> Any:
        error, self._error, self._failure = self._error, None, None  # or they would be a cycle
        if error is None or isinstance(error, FailedResult):
            return self._result
        try:
            raise error
        finally:
            del error

    def _task(self) -> Event | None:
        if self._earlier:
            return self._earlier[-1]
        handler = self._declared
        try:
            binding, key = handler.bind(*self._captured)
        except TypeError:  # the call does not match the signature, so nothing will run
            return None
        try:
            stored = handler.arguments.dump(binding.values, binding.guessed)
        except Unstorable as why:
            stored, self._why_not = handler.arguments.dump_secret(binding.values), str(why)
        task = handler.new_task(self.task_id, binding, key, stored, self._started_at)
        task["attempt"] = self.number - 1
        return task

    def _fingerprint(self) -> str:
        handler = self._declared
        try:
            values = handler.signature.bind(*self._captured)[0].values
            return fingerprint(values, handler.extensions.codecs)
        except Exception:  # such calls are told apart by their order alone
            return ""

    def _warn_if_unstorable(self) -> None:
        """Now, so that nobody first learns of it during an outage."""
        handler = self._declared
        handler.arguments.untried = False
        if self.enabled and not handler.in_force.local_only:
            with suppress(Exception):
                self._task()
            if self._why_not:
                log.warning(
                    "if this call of %s fails, it cannot be retried: %s",
                    handler.name,
                    self._why_not,
                )
            self._why_not = ""

    def _local_pause(self, task: Event, outcome: Outcome, now: float) -> float | None:
        handler = self._declared
        event = self._pending = decide(task, outcome, handler.in_force.local_policy, now)
        event["actor"] = CALLER
        if event["kind"] == RETRYING and self._can_repeat(event, outcome, now):
            return event["due_at"] - now
        if handler.in_force.local_only:
            self._failure = None  # nothing is stored, so nothing may be suppressed
            self._end_locally(event | {"kind": DEAD, "due_at": 0.0})
        return None

    def _can_repeat(self, event: Event, outcome: Outcome, now: float) -> bool:
        """Not if an argument has been used up, or if `RetryAfter` asks for a longer wait."""
        args, kwargs = self._captured
        if any(type(value) is Refused for value in (*args, *kwargs.values())):
            return False
        rule = self._declared.in_force.local_policy.rule
        return event["due_at"] <= rule.due(event["step"] - 1, now, self.task_id)

    def _end_locally(self, event: Event) -> None:
        handler = self._declared
        event["actor"] = CALLER
        handler.metrics.count_attempt(event)
        handler.extensions.tell(handler.name, event)
        if not (handler.in_force.local_only or self._why_not):
            self._sender.note([*self._earlier, event])
