"""The original call: it runs here and now, and a matching failure becomes a task."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from kafka_retry.calling.nesting import Failure, Frame, store
from kafka_retry.calling.sender import Sender, off_loop
from kafka_retry.calling.submit import Submitter
from kafka_retry.core.decide import decide
from kafka_retry.core.event import NOT_RETRYABLE, new_task
from kafka_retry.handlers.arguments import Args, Kwargs, Unstorable, capture
from kafka_retry.handlers.handler import Handler
from kafka_retry.wire.ids import new_id


class Call(Frame):
    __slots__ = ("_arguments", "_handler", "_sender", "_started_at")

    def __init__(self, sender: Sender, handler: Handler, args: Args, kwargs: Kwargs) -> None:
        self._sender, self._handler = sender, handler
        self._arguments = capture(args, kwargs)
        self._started_at = sender.clock()
        super().__init__(new_id(), 1, "")

    @property
    def key(self) -> str | None:
        """Worked out only if it is asked for, which a call that succeeds seldom does."""
        return self._handler.key_of(self._handler.arguments.bind(*self._arguments)) or None

    def failed(self, error: BaseException, suppress: bool) -> tuple[list[Failure], bool]:
        """What to store now, and whether the error is then swallowed."""
        own = self._failure(error)
        covered_by = error if own and own.event else None
        if own and suppress:
            return [*self.to_store(covered_by), own], True
        return self.to_store(covered_by, own), False

    def _failure(self, error: BaseException) -> Failure | None:
        sender, handler = self._sender, self._handler
        outcome = handler.outcome_of(error, self._started_at)
        if outcome.name == NOT_RETRYABLE:
            return None
        try:
            arguments = handler.arguments.dump(values := handler.arguments.bind(*self._arguments))
        except TypeError:  # the call did not match the signature, so nothing ran
            return None
        except Unstorable as why:
            return Failure(sender, handler, error, None, str(why))
        task = new_task(
            self.task_id, handler.name, handler.key_of(values), arguments, self._started_at
        )
        return Failure(
            sender, handler, error, decide(task, outcome, handler.policy, sender.clock())
        )


def decorate(sender: Sender, handler: Handler, suppress: bool) -> Callable[..., Any]:
    """A real function, so that frameworks which inspect it see the original's kind and hints."""
    function = handler.function

    def plain(*args: Any, **kwargs: Any) -> Any:
        if not sender.settings.enabled:
            return function(*args, **kwargs)
        call = Call(sender, handler, args, kwargs)
        try:
            with call:
                result = function(*args, **kwargs)
        except BaseException as error:
            failures, swallow = call.failed(error, suppress)
            store(failures)
            if swallow:
                return None
            raise
        if failures := call.to_store():
            store(failures)
        return result

    async def asynchronous(*args: Any, **kwargs: Any) -> Any:
        if not sender.settings.enabled:
            return await function(*args, **kwargs)
        call = Call(sender, handler, args, kwargs)
        try:
            with call:
                result = await function(*args, **kwargs)
        except BaseException as error:
            failures, swallow = call.failed(error, suppress)
            if failures:
                await off_loop(store, failures)
            if swallow:
                return None
            raise
        if failures := call.to_store():
            await off_loop(store, failures)
        return result

    decorated = wraps(function)(asynchronous if handler.is_async else plain)
    submitter: Submitter[...] = Submitter(sender, handler)
    for method in "submit", "asubmit", "batch", "options":
        setattr(decorated, method, getattr(submitter, method))
    return decorated
