"""One attempt in a worker, for a plain handler and for an `async` one."""

from asyncio import CancelledError

from kafka_retry.calling.nesting import Failure, Frame, store
from kafka_retry.calling.sender import off_loop
from kafka_retry.core.decide import Outcome
from kafka_retry.core.errors import ConfigError, NotScheduled
from kafka_retry.core.event import FAILED, NOT_RETRYABLE, SUCCEEDED
from kafka_retry.core.rules import parse_rule
from kafka_retry.handlers.arguments import Unfit
from kafka_retry.handlers.diagnostics import host
from kafka_retry.handlers.handler import Handler
from kafka_retry.wire.ids import new_id
from kafka_retry.worker.partition import Job


class _Run(Frame):
    __slots__ = ("_handler", "_job", "outcome", "values")

    def __init__(self, handler: Handler, job: Job) -> None:
        task = job.event
        super().__init__(task["task_id"], task["attempt"] + 1, task["key"])
        self._handler, self._job = handler, job
        self.values = handler.arguments.restore(task["arguments"])
        if task["rule"]:
            try:
                parse_rule(task["rule"])
            except ConfigError as error:
                raise Unfit(str(error)) from None

    def succeeded(self) -> list[Failure]:
        self.outcome = Outcome(SUCCEEDED, new_id(), host(), self._job.started_at)
        return self.to_store()

    def failed(self, error: BaseException) -> list[Failure]:
        outcome = self.outcome = self._handler.outcome_of(error, self._job.started_at)
        if isinstance(error, NotScheduled | CancelledError):  # not the handler's doing
            outcome.name = FAILED
        return self.to_store(None if outcome.name == NOT_RETRYABLE else error)


def attempt(handler: Handler, job: Job) -> Outcome | Unfit:
    try:
        run = _Run(handler, job)
    except Unfit as unfit:
        return unfit
    try:
        with run:
            handler.arguments.call(handler.function, run.values)
        inner = run.succeeded()
    except BaseException as error:  # even `sys.exit()` must not end the thread
        inner = run.failed(error)
    try:
        if inner:
            store(inner)
    except NotScheduled as error:
        run.failed(error)
    return run.outcome


async def attempt_async(handler: Handler, job: Job) -> Outcome | Unfit:
    try:
        run = _Run(handler, job)
    except Unfit as unfit:
        return unfit
    try:
        with run:
            await handler.arguments.call(handler.function, run.values)
        inner = run.succeeded()
    except BaseException as error:  # a timeout's cancellation too, which the engine recognises
        inner = run.failed(error)
    try:
        if inner:
            await off_loop(store, inner)
    except (NotScheduled, CancelledError) as error:
        run.failed(error)
    return run.outcome
