"""Calls a handler's function, inside its hooks and with its dependencies: plain, and `async`."""

import inspect
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack
from contextlib import AbstractContextManager as Context
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from kafka_retry.core.attempt import Attempt
from kafka_retry.core.errors import ConfigError, GiveUp, NeverRan, RetryAfter
from kafka_retry.handlers.extensions import Hook
from kafka_retry.handlers.handler import Handler
from kafka_retry.handlers.providers import Provider
from kafka_retry.handlers.signature import TO_BE_PROVIDED, Args, Kwargs, Signature
from kafka_retry.observe.logs import log

_LAZY = frozenset({CoroutineType, GeneratorType, AsyncGeneratorType})


class Run(Attempt):
    __slots__ = ("failed_to_close", "preparing")

    in_worker = False  # where nobody reads its result
    preparing: bool  # if it fails now, the handler has not been called
    failed_to_close: bool  # a hook or a provider did, as a commit can


def run(handler: Handler, it: Run, args: Args, kwargs: Kwargs, hooks: Sequence[Hook] = ()) -> Any:
    signature = handler.repeat if it.is_retry else handler.signature
    if not (signature.provided or hooks):
        result = signature.function(*args, **kwargs)
        return _finish(handler, it, result) if type(result) in _LAZY else result
    call = _Call(signature, args, kwargs)
    with ExitStack() as stack:
        for name, (make, owned) in _needs(handler, it, call, hooks):
            made = make()
            if owned and isinstance(made, Context):
                made = stack.enter_context(_Surrounding(made, it))
            elif owned and (inspect.isawaitable(made) or hasattr(made, "__aenter__")):
                raise ConfigError(f"{handler.name} is not async, but its {name or 'hook'} is")
            call.supply(name, made)
        return _finish(handler, it, signature.function(*call.args, **call.kwargs))


async def run_async(
    handler: Handler, it: Run, args: Args, kwargs: Kwargs, hooks: Sequence[Hook] = ()
) -> Any:
    signature = handler.repeat if it.is_retry else handler.signature
    if not (signature.provided or hooks):
        result = await signature.function(*args, **kwargs)
        return await _finish_async(handler, it, result) if type(result) in _LAZY else result
    call = _Call(signature, args, kwargs)
    async with AsyncExitStack() as stack:
        for name, (make, owned) in _needs(handler, it, call, hooks):
            made = make()
            if owned and inspect.iscoroutine(made):
                made = await made
            if owned and isinstance(made, AbstractAsyncContextManager):
                made = await stack.enter_async_context(_Surrounding(made, it))
            elif owned and isinstance(made, Context):
                made = stack.enter_context(_Surrounding(made, it))
            call.supply(name, made)
        return await _finish_async(handler, it, await signature.function(*call.args, **call.kwargs))


def _finish(handler: Handler, it: Run, result: Any) -> Any:
    """A coroutine or a generator has yet to do its work, so it must not pass for a success."""
    if type(result) is CoroutineType:
        result.close()
        raise NeverRan(
            f"{handler.name} returned a coroutine; does a decorator call an `async def` "
            "without awaiting it?"
        )
    if it.in_worker and type(result) is AsyncGeneratorType:
        raise NeverRan(f"{handler.name} returned an async generator, which nothing would read")
    if it.in_worker and type(result) is GeneratorType and not handler.retry_if:
        deque(result, maxlen=0)
    return result


async def _finish_async(handler: Handler, it: Run, result: Any) -> Any:
    if it.in_worker and type(result) is AsyncGeneratorType:
        async for _ in result:
            pass
        return result
    return _finish(handler, it, result)


class _Call:
    """Arguments that keep their places, since decorators may read them by position."""

    def __init__(self, signature: Signature, args: Args, kwargs: Kwargs) -> None:
        self.signature, self.args, self.kwargs = signature, list(args), dict(kwargs)

    def lacks(self, name: str) -> bool:
        index = self._index(name)
        given = self.kwargs.get(name, TO_BE_PROVIDED) if index is None else self.args[index]
        return given is TO_BE_PROVIDED

    def supply(self, name: str, value: Any) -> None:
        if not name:  # a hook, which fills no parameter
            return
        parameters = self.signature.whole.parameters
        if parameters[name].kind is inspect.Parameter.POSITIONAL_ONLY:
            up_to_it = self.signature.positional[: self.signature.positional.index(name) + 1]
            self.args += [parameters[each].default for each in up_to_it[len(self.args) :]]
        if (index := self._index(name)) is None:
            self.kwargs[name] = value
        else:
            self.args[index] = value

    def _index(self, name: str) -> int | None:
        passed = self.signature.positional[: len(self.args)]
        return passed.index(name) if name in passed else None


class _Surrounding:
    """A hook or a provider, which sees the handler's error but cannot swallow or replace it."""

    def __init__(self, context: Any, it: Run) -> None:
        self._context, self._it = context, it

    def __enter__(self) -> Any:
        return self._context.__enter__()

    async def __aenter__(self) -> Any:
        return await self._context.__aenter__()

    def __exit__(self, *raised: Any) -> None:
        try:
            self._context.__exit__(*raised)
        except Exception as failure:
            if self._takes_over(failure, raised[1]):
                raise

    async def __aexit__(self, *raised: Any) -> None:
        try:
            await self._context.__aexit__(*raised)
        except Exception as failure:
            if self._takes_over(failure, raised[1]):
                raise

    def _takes_over(self, failure: Exception, error: BaseException | None) -> bool:
        """Whether the attempt ends with `failure`, which closing raised, instead of `error`."""
        if failure is error or (error is not None and _is_frozen(error)):
            return False
        self._it.failed_to_close = True
        if error is None or isinstance(failure, GiveUp | RetryAfter):
            return True
        log.warning("a hook or provider of %s raised %s", self._it.handler, type(failure).__name__)
        return False


def _is_frozen(error: BaseException) -> bool:
    """`contextlib` sets the traceback of each error that it passes on, which such a one refuses."""
    try:
        error.__traceback__ = error.__traceback__
    except Exception:
        return True
    return False


def _needs(
    handler: Handler, it: Run, call: _Call, hooks: Sequence[Hook]
) -> Iterator[tuple[str, Provider]]:
    """The hooks, which fill no parameter, and then each dependency that the caller left out."""
    it.preparing = True
    for hook in hooks:
        if hook.handler in (None, handler.name):
            yield "", Provider(partial(hook.context, it), owned=True)
    for name in call.signature.provided:
        if call.lacks(name):
            yield name, handler.extensions.providers.find(call.signature, name)
    it.preparing = False
