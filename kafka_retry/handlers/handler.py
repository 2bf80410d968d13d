"""A registered function with its options, checked when it is declared."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from kafka_retry.core.decide import Outcome, Policy
from kafka_retry.core.durations import Duration, parse_duration
from kafka_retry.core.errors import ConfigError, GiveUp, RetryAfter
from kafka_retry.core.event import (
    FAILED,
    GAVE_UP,
    MAX_KEY_LENGTH,
    MAX_NAME_LENGTH,
    NOT_RETRYABLE,
    clip,
)
from kafka_retry.core.rules import parse_rule
from kafka_retry.handlers.arguments import Arguments, Kwargs
from kafka_retry.handlers.diagnostics import describe, host
from kafka_retry.observe.logs import log
from kafka_retry.observe.metrics import HandlerMetrics
from kafka_retry.settings import Settings
from kafka_retry.wire.ids import new_id

On = type[BaseException] | Sequence[type[BaseException]] | Callable[[Exception], bool]

_NAME = re.compile(rf"[\w.:/-]{{1,{MAX_NAME_LENGTH}}}")


class Options(TypedDict, total=False):
    """The options of `@app.retry`; docs/handlers.md describes them."""

    on: On
    rule: str
    key: str | Callable[..., object]
    timeout: Duration
    concurrency: int
    aliases: Sequence[str]
    dropped: Sequence[str]


def check_name(name: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ConfigError(
            f"bad handler name {name!r:.60}: use 1 to {MAX_NAME_LENGTH} letters, digits "
            'and _.:/- as in @app.retry("charge")'
        )


class Handler:
    def __init__(
        self, name: str, function: Callable[..., Any], options: Options, settings: Settings
    ) -> None:
        self.name = name
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self._options = options
        try:
            _check_declaration(function, options)
            self.arguments = Arguments(function, _names(options.get("dropped", ())))
            self.names = name, *_names(options.get("aliases", ()))
            for alias in self.names:
                check_name(alias)
            self._matches = _matcher(options.get("on", Exception))
            self._key = _key_reader(options.get("key"), self.arguments)
            self.configure(settings)
        except ValueError as error:
            raise ConfigError(f"handler {name!r}: {error}") from None

    def configure(self, settings: Settings) -> None:
        """Fill in, from the settings, what the options leave open."""
        options = self._options
        timeout = parse_duration(options["timeout"]) if "timeout" in options else settings.timeout
        default = settings.async_concurrency if self.is_async else settings.concurrency
        self.concurrency = options.get("concurrency", default)
        if timeout <= 0 or self.concurrency < 1:
            raise ValueError("timeout and concurrency must be above zero")
        rule = parse_rule(options.get("rule", settings.rule), settings.timezone)
        self.policy = Policy(rule, timeout, settings.max_retry_after)
        self.metrics = HandlerMetrics(settings.namespace, self.name)

    def check(self) -> None:
        """What could not be checked until the whole module was imported."""
        try:
            self.arguments.check()
        except ConfigError as error:
            raise ConfigError(f"handler {self.name!r}: {error}") from None

    def key_of(self, values: Kwargs) -> str:
        """A key only helps to find a task, so one that cannot be read must not lose it."""
        try:
            key = self._key(values)
            return "" if key is None else clip(str(key), MAX_KEY_LENGTH)
        except Exception as error:
            log.warning("the key of %s cannot be read: %r", self.name, error)
            return ""

    def outcome_of(self, error: BaseException, started_at: float) -> Outcome:
        delay = error.seconds if isinstance(error, RetryAfter) else None
        return Outcome(self._classify(error), new_id(), host(), started_at, *describe(error), delay)

    def _classify(self, error: BaseException) -> str:
        if isinstance(error, GiveUp):
            return GAVE_UP
        try:
            return (
                FAILED if isinstance(error, RetryAfter) or self._matches(error) else NOT_RETRYABLE
            )
        except Exception:
            # Neither repeating the call nor forgetting it is safe, so a person decides.
            log.exception("the `on` predicate of %s failed, so the task is dead", self.name)
            return GAVE_UP


def _check_declaration(function: Callable[..., Any], options: Options) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        raise ValueError(f"unknown option {min(unknown)!r}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError("a generator fails after its call has returned, so it cannot be retried")
    if next(iter(inspect.signature(function).parameters), "") in ("self", "cls"):
        raise ValueError("a method's instance cannot be stored; declare a function")


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _matcher(on: Any) -> Callable[[BaseException], bool]:
    if callable(on) and not isinstance(on, type):
        return lambda error: isinstance(error, Exception) and on(error)
    kinds = tuple(on) if isinstance(on, list | tuple | set) else (on,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise ValueError(f"`on` takes exception classes or a predicate, not {on!r:.60}")
    return lambda error: isinstance(error, kinds)


def _key_reader(key: Any, arguments: Arguments) -> Callable[[Kwargs], object]:
    if key is None:
        return lambda values: None
    if callable(key):
        return lambda values: arguments.call(key, values)
    root, *path = str(key).split(".")
    if root not in arguments.signature.parameters:
        raise ValueError(f"the key {key!r} names no parameter")
    default = arguments.signature.parameters[root].default

    def read(values: Kwargs) -> object:
        value = values.get(root, default)
        for name in path:
            value = value[name] if isinstance(value, Mapping) else getattr(value, name)
        return value

    return read
