"""What a callable really is, under its decorators, partials and bound methods."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from enum import IntEnum
from functools import cache, partial
from types import CodeType
from typing import Any

# A plain decorator that calls one of these finishes the coroutine or generator under it.
_RUNS_COROUTINES = {"run", "run_until_complete", "run_coroutine_threadsafe", "async_to_sync"}
_EXHAUSTS_GENERATORS = {"list", "tuple", "sorted"}


class Meddling(IntEnum):
    """What decorators do with a call's arguments."""

    NONE = 0  # they pass them on, so the declared signature is the true one
    SOME = 1  # they may add, drop or read any
    BY_POSITION = 2  # they read positional arguments, and no keywords


def layers(it: Any) -> list[Any]:
    """The functions that a call goes through, from the outermost to the handler's own body."""
    if isinstance(it, partial):
        return layers(it.func)
    if inspect.ismethod(it):
        return layers(it.__func__)
    own = [it] if inspect.isroutine(it) or inspect.isclass(it) else layers(type(it).__call__)
    inner = getattr(it, "__wrapped__", None)
    return own if inner is None else own + layers(inner)


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(layers(function)[0])


def check_runs_when_called(function: Callable[..., Any]) -> None:
    """Refuse a callable that would return before its body has run, and so seem to succeed."""
    awaited = is_async(function)
    called: set[str] = set()  # by the decorators above a layer
    for layer in layers(function):
        lazy = inspect.isgeneratorfunction(layer) and not called & _EXHAUSTS_GENERATORS
        if lazy or inspect.isasyncgenfunction(layer):
            raise ValueError(
                "a generator fails after its call has returned, so it cannot be retried; "
                "declare a function that reads it to its end"
            )
        if inspect.iscoroutinefunction(layer) and not (awaited or called & _RUNS_COROUTINES):
            raise ValueError(
                "a plain decorator hides its `async def`; put @app.retry directly above that, "
                "or declare an `async def` that awaits this function"
            )
        called.update(getattr(getattr(layer, "__code__", None), "co_names", ()))


def meddling(function: Callable[..., Any]) -> Meddling:
    *wrappers, body = layers(function)
    found = [_meddling_of(getattr(wrapper, "__code__", None)) for wrapper in wrappers]
    pretends = getattr(body, "__signature__", None) is not None
    return max([Meddling(pretends), *found])


@cache
def _meddling_of(code: CodeType | None) -> Meddling:
    """By the wrapper's source: where it uses its parameters, other than to pass them on."""
    try:
        wrapper = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]  # type: ignore[arg-type]
    except OSError, TypeError, SyntaxError:
        return Meddling.SOME
    if not isinstance(wrapper, ast.FunctionDef | ast.AsyncFunctionDef):
        return Meddling.SOME
    taken = wrapper.args
    args, kwargs = (star.arg if star else "" for star in (taken.vararg, taken.kwarg))
    nodes = list(ast.walk(wrapper))
    names = [node.id for node in nodes if isinstance(node, ast.Name)]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    passed = [[ast.unparse(part) for part in (*call.args, *call.keywords)] for call in calls]
    named = [each.arg for each in (*taken.posonlyargs, *taken.args) if each.arg != "self"]
    unchanged = sum(parts == [f"*{args}", f"**{kwargs}"] for parts in passed)
    if not (named or taken.kwonlyargs) and 0 < unchanged == names.count(args) == names.count(
        kwargs
    ):
        return Meddling.NONE
    reads_args = names.count(args) > sum(f"*{args}" in parts for parts in passed)
    reads_kwargs = names.count(kwargs) > sum(f"**{kwargs}" in parts for parts in passed)
    by_position = named or (args and not kwargs) or (reads_args and not reads_kwargs)
    return Meddling.BY_POSITION if by_position else Meddling.SOME
