"""Calls a handler's function, inside its hooks and with its dependencies: plain, and `async`."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack
from contextlib import AbstractContextManager as Context
from functools import partial
from types import CoroutineType
from typing import Any

from kafka_retry.core.attempt import Attempt
from kafka_retry.core.errors import ConfigError
from kafka_retry.handlers.extensions import Hook
from kafka_retry.handlers.handler import Handler
from kafka_retry.handlers.providers import Provider
from kafka_retry.handlers.signature import TO_BE_PROVIDED, Args, Kwargs, Signature


class Run(Attempt):
    __slots__ = ("preparing",)

    preparing: bool  # if it fails now, the handler has not been called


def run(handler: Handler, it: Run, args: Args, kwargs: Kwargs, hooks: Sequence[Hook] = ()) -> Any:
    signature = handler.repeat if it.is_retry else handler.signature
    if not (signature.provided or hooks):
        return _finished(handler, signature.function(*args, **kwargs))
    bound = signature.whole.bind(*args, **kwargs)
    with ExitStack() as stack:
        for name, (make, owned) in _needs(handler, signature, it, bound, hooks):
            made = make()
            if owned and isinstance(made, Context):
                made = stack.enter_context(made)
            elif owned and (inspect.isawaitable(made) or hasattr(made, "__aenter__")):
                raise ConfigError(f"{handler.name} is not async, but its {name or 'hook'} is")
            bound.arguments[name] = made
        return _finished(handler, signature.function(*bound.args, **bound.kwargs))


async def run_async(
    handler: Handler, it: Run, args: Args, kwargs: Kwargs, hooks: Sequence[Hook] = ()
) -> Any:
    signature = handler.repeat if it.is_retry else handler.signature
    if not (signature.provided or hooks):
        return await signature.function(*args, **kwargs)
    bound = signature.whole.bind(*args, **kwargs)
    async with AsyncExitStack() as stack:
        for name, (make, owned) in _needs(handler, signature, it, bound, hooks):
            made = make()
            if owned and inspect.iscoroutine(made):
                made = await made
            if owned and isinstance(made, AbstractAsyncContextManager):
                made = await stack.enter_async_context(made)
            elif owned and isinstance(made, Context):
                made = stack.enter_context(made)
            bound.arguments[name] = made
        return await signature.function(*bound.args, **bound.kwargs)


def _finished(handler: Handler, result: Any) -> Any:
    """A coroutine has yet to do its work, so it must not pass for a success."""
    if type(result) is CoroutineType:
        result.close()
        raise ConfigError(
            f"{handler.name} is not async but returned a coroutine; "
            "is a plain decorator between it and its `async def`?"
        )
    return result


def _needs(
    handler: Handler,
    signature: Signature,
    it: Run,
    bound: inspect.BoundArguments,
    hooks: Sequence[Hook],
) -> Iterator[tuple[str, Provider]]:
    """The hooks, which fill no parameter, and then each dependency that the caller left out."""
    it.preparing = True
    bound.apply_defaults()
    for hook in hooks:
        if hook.handler in (None, handler.name):
            yield "", Provider(partial(hook.context, it), owned=True)
    for name in signature.provided:
        if bound.arguments[name] is TO_BE_PROVIDED:
            yield name, handler.extensions.providers.find(signature, name)
    it.preparing = False
