"""The options of `@app.retry`, and the checks on a declaration."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from kafka_retry.core.durations import Duration
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import MAX_NAME_LENGTH
from kafka_retry.handlers.signature import Kwargs, Signature

_Test = type[BaseException] | Callable[[Exception], bool]
_NAME = re.compile(rf"[\w.:/-]{{1,{MAX_NAME_LENGTH}}}")


class Options(TypedDict, total=False):
    """docs/handlers.md describes each of these."""

    on: _Test | Sequence[_Test]
    retry_if: Callable[[Any], bool]
    retry_with: Callable[..., Any]
    rule: str
    local_rule: str
    local_only: bool
    deadline: Duration
    key: str | Callable[..., object]
    timeout: Duration
    concurrency: int
    rate: str
    breaker: bool
    lane: str
    write_ahead: bool
    late_result: bool | Duration
    unique: bool
    aliases: Sequence[str]
    dropped: Sequence[str]


def check_name(name: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ConfigError(
            f"bad handler name {name!r:.60}: use 1 to {MAX_NAME_LENGTH} letters, digits "
            'and _.:/- as in @app.retry("charge")'
        )


def check_declaration(function: Callable[..., Any], options: Options) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        raise ValueError(f"unknown option {min(unknown)!r}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError("a generator fails after its call has returned, so it cannot be retried")
    if next(iter(inspect.signature(function).parameters), "") == "cls":
        raise ValueError("a class cannot be stored; declare a function or an ordinary method")
    if options.get("local_only") and "local_rule" not in options:
        raise ValueError("local_only needs a local_rule")
    if options.get("unique") and "key" not in options:
        raise ValueError("unique needs a key")
    if options.get("unique") and options.get("late_result"):
        raise ValueError("unique cannot be combined with late_result")
    if "local_rule" in options and (options.get("write_ahead") or options.get("late_result")):
        raise ValueError("a call that is stored before it runs cannot have local retries")
    for option in "retry_if", "retry_with":
        if not callable(options.get(option, callable)):
            raise ValueError(f"{option} takes a function")
    if inspect.iscoroutinefunction(options.get("retry_if")):
        raise ValueError("retry_if takes a plain function, even for an async handler")


def repeat_signature(first: Signature, retry_with: Callable[..., Any] | None) -> Signature:
    """A repeat gets the first call's arguments, so it must take them the same way."""
    if retry_with is None:
        return first
    repeat = Signature(retry_with)
    if inspect.iscoroutinefunction(retry_with) != inspect.iscoroutinefunction(first.function):
        raise ValueError("retry_with and the handler must both be async, or neither")
    theirs, ours = repeat.whole.parameters, first.whole.parameters
    if (
        repeat.positional[: len(first.positional)] != first.positional
        or any(name not in theirs or theirs[name].kind != p.kind for name, p in ours.items())
        or repeat.required != first.required
    ):
        raise ValueError(f"retry_with must take the handler's parameters: {', '.join(ours)}")
    return repeat


def names_in(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def matcher(on: Any) -> Callable[[BaseException], bool]:
    tests = tuple(on) if isinstance(on, list | tuple | set) else (on,)
    kinds = tuple(test for test in tests if isinstance(test, type))
    predicates = [test for test in tests if not isinstance(test, type)]
    if not all(issubclass(k, BaseException) for k in kinds) or not all(map(callable, predicates)):
        raise ValueError(f"`on` takes exception classes or a predicate, not {on!r:.60}")
    return lambda error: (
        isinstance(error, kinds)
        or (isinstance(error, Exception) and any(test(error) for test in predicates))
    )


def key_reader(key: Any, signature: Signature) -> Callable[[Kwargs], object]:
    if key is None:
        return lambda values: None
    if callable(key):
        stored = signature.whole.replace(parameters=list(signature.stored.values()))

        def call(values: Kwargs) -> object:
            bound = inspect.BoundArguments(stored, values)
            return key(*bound.args, **bound.kwargs)

        return call
    root, *path = path_in(signature, "key", key)
    default = signature.stored[root].default
    return lambda values: follow(values.get(root, default), path)


def path_in(signature: Signature, option: str, text: object) -> list[str]:
    path = str(text).split(".")
    if path[0] not in signature.stored:
        raise ValueError(f"the {option} {text!r} names no parameter that is stored")
    return path


def follow(value: Any, path: Sequence[str]) -> Any:
    for name in path:
        value = value[name] if isinstance(value, Mapping) else getattr(value, name)
    return value
