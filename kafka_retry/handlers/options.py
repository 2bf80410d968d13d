"""A handler's options, and the checks on a declaration."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypedDict

from kafka_retry.core.durations import Duration
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import MAX_NAME_LENGTH
from kafka_retry.handlers.callables import check_runs_when_called, is_async
from kafka_retry.handlers.hints import signature_of
from kafka_retry.handlers.signature import Kwargs, Signature

_Test = type[BaseException] | Callable[[Exception], bool]
_NAME = re.compile(rf"[\w.:/-]{{1,{MAX_NAME_LENGTH}}}")


class SharedOptions(TypedDict, total=False):
    """docs/handlers.md describes each of these. A handler that consumes a topic has them too."""

    on: _Test | Sequence[_Test]
    retry_if: Callable[[Any], bool]
    retry_with: Callable[..., Any]
    rule: str
    deadline: Duration
    timeout: Duration
    concurrency: int
    rate: str
    breaker: bool
    aliases: Sequence[str]
    injected: Sequence[str]


class Options(SharedOptions, total=False):
    local_rule: str
    local_only: bool
    key: str | Callable[..., object]
    lane: str
    write_ahead: bool
    late_result: bool | Duration
    unique: bool
    dropped: Sequence[str]
    upgrade: Callable[[dict[str, Any]], dict[str, Any]]


def check_name(name: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ConfigError(
            f"bad handler name {name!r:.60}: use 1 to {MAX_NAME_LENGTH} letters, digits "
            'and _.:/- as in @app.retry("charge")'
        )


def check_declaration(function: Callable[..., Any], options: Options) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        raise ValueError(f"unknown option {min(unknown)!r}")
    if not callable(function) and not isinstance(function, classmethod):
        raise ValueError(f"a {type(function).__name__} is not a function")
    parameters = ["cls"] if isinstance(function, classmethod) else signature_of(function).parameters
    if next(iter(parameters), "") == "cls":
        raise ValueError(
            "the class of a class method cannot be stored; declare a function, a static method "
            "or an ordinary method"
        )
    if unknown_names := set(names_in(options.get("injected", ()))).difference(parameters):
        raise ValueError(f"`injected` names no parameter: {min(unknown_names)!r}")
    check_runs_when_called(function)
    if options.get("local_only") and "local_rule" not in options:
        raise ValueError("local_only needs a local_rule")
    if options.get("unique") and "key" not in options:
        raise ValueError("unique needs a key")
    if options.get("unique") and options.get("late_result"):
        raise ValueError("unique cannot be combined with late_result")
    if "local_rule" in options and (options.get("write_ahead") or options.get("late_result")):
        raise ValueError("a call that is stored before it runs cannot have local retries")
    for option in "retry_if", "retry_with", "upgrade":
        if not callable(options.get(option, callable)):
            raise ValueError(f"{option} takes a function")
    for option, given in options.items():
        if option in ("retry_if", "upgrade") and callable(given) and is_async(given):
            raise ValueError(f"{option} takes a plain function, even for an async handler")


def repeat_signature(first: Signature, options: Options) -> Signature:
    """A repeat gets the first call's arguments, so it must take them the same way."""
    if (retry_with := options.get("retry_with")) is None:
        return first
    check_runs_when_called(retry_with)
    repeat = Signature(retry_with, names_in(options.get("injected", ())))
    if is_async(retry_with) != is_async(first.function):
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


def tests_in(on: Any) -> tuple[Any, ...]:
    return tuple(on) if isinstance(on, list | tuple | set) else (on,)


def matcher(on: Any) -> Callable[[BaseException], bool]:
    tests = tests_in(on)
    kinds = tuple(test for test in tests if isinstance(test, type))
    predicates = [test for test in tests if not isinstance(test, type)]
    if not all(issubclass(k, BaseException) for k in kinds) or not all(map(callable, predicates)):
        raise ValueError(f"`on` takes exception classes or a predicate, not {on!r:.60}")
    if any(map(is_async, predicates)):
        raise ValueError("`on` takes plain predicates, even for an async handler")
    return lambda error: (
        isinstance(error, kinds)
        or (isinstance(error, Exception) and any(test(error) for test in predicates))
    )


def key_reader(key: Any, signature: Signature) -> Callable[[Kwargs], object]:
    if key is None:
        return lambda values: None
    if callable(key):
        return partial(signature.call_with, key)
    root, *path = path_in(signature, "key", key)
    default = signature.stored[root].default
    default = None if default is inspect.Parameter.empty else default
    return lambda values: None if (it := values.get(root, default)) is None else follow(it, path)


def path_in(signature: Signature, option: str, text: object) -> list[str]:
    path = str(text).split(".")
    if path[0] not in signature.stored:
        raise ValueError(f"the {option} {text!r} names no parameter that is stored")
    return path


def follow(value: Any, path: Sequence[str]) -> Any:
    for name in path:
        value = value[name] if isinstance(value, Mapping) else getattr(value, name)
    return value
