"""One attempt in a worker, for a plain handler and for an `async` one."""

from asyncio import CancelledError
from collections.abc import Callable
from typing import Any

from kafka_retry.calling.lease import Lease
from kafka_retry.calling.nesting import Failure, Frame, store
from kafka_retry.calling.sender import Sender, off_loop
from kafka_retry.core.attempt import running
from kafka_retry.core.decide import Outcome
from kafka_retry.core.errors import ConfigError, NotScheduled, Unavailable
from kafka_retry.core.event import FAILED, NOT_RETRYABLE, POSITIONS, RAW_IS_RECORD, SUCCEEDED, Event
from kafka_retry.core.rules import parse_rule
from kafka_retry.handlers.arguments import Unfit
from kafka_retry.handlers.attempt import run, run_async
from kafka_retry.handlers.consuming import TopicHandler
from kafka_retry.handlers.diagnostics import host
from kafka_retry.handlers.handler import Handler
from kafka_retry.handlers.payloads import Unreadable
from kafka_retry.handlers.records import record_id, record_key, record_of
from kafka_retry.observe import tracing
from kafka_retry.wire.headers import trace_in
from kafka_retry.wire.ids import new_event_id
from kafka_retry.worker.engine.job import (
    CONSUMED,
    Deferred,
    Job,
    NotAttempted,
    PastDeadline,
    Result,
)
from kafka_retry.worker.engine.records import RecordJob
from kafka_retry.worker.execute.consumed import arguments_for, arguments_for_task

_NOT_ATTEMPTED = Unfit, Unreadable, NotAttempted


class _Retry(Frame):
    __slots__ = ("_declared", "_job", "_lease", "args", "kwargs", "outcome", "unfit")
    in_worker = True

    def __init__(self, handler: Handler, job: Job, sender: Sender) -> None:
        task = job.event
        repeats = bool(task["attempt"] or task["generation"] or job.may_have_run)
        super().__init__(task["task_id"], handler.name, task["attempt"] + 1, repeats, task["key"])
        self._declared, self._job = handler, job
        self.unfit: Unfit | None = None
        if job.deadline < job.started_at:
            raise PastDeadline
        if job.turn and job.started_at > job.turn.sure_until:
            raise Deferred
        if isinstance(handler, TopicHandler):
            self.args, self.kwargs = arguments_for_task(handler, task, sender)
        else:
            values = handler.restore(task)
            if RAW_IS_RECORD in task["extra"] and "record" in values:
                values["record"] = record_of(task)
            positions = task["extra"].get(POSITIONS, "")
            self.args, self.kwargs = handler.signature.unbind(values, positions)
        if task["rule"]:
            try:
                parse_rule(task["rule"])
            except ConfigError as error:
                raise Unfit(str(error)) from None

    def continue_trace(self) -> None:
        self.open_span(self._job.event["extra"])

    def take_lease(self, sender: Sender, began: float | None = None) -> None:
        try:
            self._lease = Lease(sender, self._declared, self._job.event, "", began)
        except Unavailable:
            raise Deferred from None
        self.token, self._job.leased = str(self._lease.token), True

    def returned(self, result: Any) -> list[Failure]:
        if self._declared.retry_if and (failed := self._declared.failure_in(result)):
            return self.raised(failed)
        if self._span:
            self.close_span(None)
        self.outcome = (
            CONSUMED
            if type(self) is _FirstRun
            else Outcome(SUCCEEDED, new_event_id(), host(), self._job.started_at)
        )
        return self.to_store() if self._kept else []

    def raised(self, error: BaseException) -> list[Failure]:
        handler, job = self._declared, self._job
        self.close_span(error)
        name = handler.classify(error)
        around_it = self.preparing or self.failed_to_close
        if name == NOT_RETRYABLE and (
            around_it or isinstance(error, NotScheduled | CancelledError)
        ):
            name = FAILED
        if handler.signature.is_mismatch(error, self.args, self.kwargs):
            self.unfit = Unfit(f"the arguments do not fit the handler: {error}")
        is_secret = self.has_met_a_secret or handler.has_secrets or bool(job.event["secrets"])
        self.outcome = handler.outcome_of(error, name, job.started_at, is_secret)
        return self.to_store(None if name == NOT_RETRYABLE else error)

    def after(self, inner: list[Failure], began: float | None = None) -> None:
        """It blocks, to store what nested calls left, and to end a lease."""
        try:
            store(inner, began)
        except NotScheduled as error:
            self.raised(error)
        if self._job.leased and self.outcome.name != SUCCEEDED:
            self._lease.end(self.outcome)


class _FirstRun(_Retry):
    """Of a consumed record, whose task is worked out only if something asks for it."""

    __slots__ = ()
    _job: RecordJob
    number = 1
    token = None

    def __init__(self, handler: TopicHandler, job: RecordJob, sender: Sender) -> None:
        partition = job.partition
        if job.started_at > partition.sure_until:
            raise Deferred
        self._job, self._declared, self.unfit = job, handler, None
        self.is_retry = job.offset < partition.doubt_below or job.may_have_run
        self._prepare()
        if handler.takes_the_value_alone and not sender.has_registry:
            self.args, self.kwargs = (handler.payloads.read(job.value),), {}
        else:
            self.args, self.kwargs = arguments_for(handler, job.kafka_record, sender.settings)

    @property
    def task_id(self) -> str:  # type: ignore[override]
        return record_id(self.handler, self._job.kafka_record)

    @property
    def handler(self) -> str:  # type: ignore[override]
        return self._declared.name

    @property
    def key(self) -> str | None:
        return record_key(self._job.key) or None

    def continue_trace(self) -> None:
        self.open_span(trace_in(self._job.kafka_record.header))


_FRAMES: dict[type[Job], Callable[[Any, Any, Sender], _Retry]] = {Job: _Retry, RecordJob: _FirstRun}


def running_task() -> tuple[Event, str | None]:
    """The whole task of the attempt that a worker is running here, and its token."""
    it = running.get()
    assert isinstance(it, _Retry)
    return it._job.event, it.token


def attempt(handler: Handler, job: Job, sender: Sender) -> Result:
    try:
        it = _FRAMES[type(job)](handler, job, sender)
        if handler.late_result:
            it.take_lease(sender)
    except _NOT_ATTEMPTED as why_not:
        return why_not
    try:
        if tracing.is_on():
            it.continue_trace()
        with it:
            result = run(handler, it, it.args, it.kwargs, handler.extensions.hooks)
        inner = it.returned(result)
    except BaseException as error:  # even `sys.exit()` must not end the thread
        inner = it.raised(error)
    if inner or job.leased:
        it.after(inner)
    return it.unfit or it.outcome


async def attempt_async(handler: Handler, job: Job, sender: Sender) -> Result:
    try:
        it = _FRAMES[type(job)](handler, job, sender)
        if handler.late_result:
            await off_loop(it.take_lease, sender)
    except _NOT_ATTEMPTED as why_not:
        return why_not
    except CancelledError:
        return Deferred()
    try:
        if tracing.is_on():
            it.continue_trace()
        with it:
            result = await run_async(handler, it, it.args, it.kwargs, handler.extensions.hooks)
        inner = it.returned(result)
    except BaseException as error:  # a timeout's cancellation too, which the engine recognises
        inner = it.raised(error)
    if inner or job.leased:
        try:
            await off_loop(it.after, inner)
        except CancelledError as error:
            it.raised(error)
    return it.unfit or it.outcome
