"""A registered function with its options, checked when it is declared."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from kafka_retry.core.decide import Outcome
from kafka_retry.core.durations import format_duration, parse_duration
from kafka_retry.core.errors import ConfigError, GiveUp, NeverRan, RetryAfter
from kafka_retry.core.event import (
    FAILED,
    GAVE_UP,
    KEY_BEFORE_REPAIR,
    NOT_RETRYABLE,
    OTHER_KEY,
    POSITIONS,
    RAW_IS_RECORD,
    RAW_IS_SECRET,
    SUCCEEDED,
    TYPES,
    Event,
    hide_error,
    new_task,
)
from kafka_retry.core.keys import digest, spellings
from kafka_retry.handlers import options as declared
from kafka_retry.handlers.arguments import Arguments, Unfit
from kafka_retry.handlers.callables import is_async
from kafka_retry.handlers.diagnostics import FailedResult, describe, host
from kafka_retry.handlers.extensions import Extensions
from kafka_retry.handlers.in_force import resolve
from kafka_retry.handlers.keys import key_text, text_at
from kafka_retry.handlers.secrets import Stored, mask_whole
from kafka_retry.handlers.signature import Args, Binding, Kwargs, Signature
from kafka_retry.handlers.transient import retry_after_of
from kafka_retry.handlers.upgrades import upgraded
from kafka_retry.observe import tracing
from kafka_retry.observe.logs import log
from kafka_retry.observe.metrics import HandlerMetrics
from kafka_retry.settings import Settings
from kafka_retry.wire.ids import new_event_id

_LATE_RESULT = "5m"


class Handler:
    success_kind = SUCCEEDED
    consumes = is_ordered = continues_after_death = False

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        options: declared.Options,
        settings: Settings,
        extensions: Extensions,
    ) -> None:
        self.name, self.extensions, self._options = name, extensions, options
        try:
            declared.check_declaration(function, options)
            self.is_async = is_async(function)
            self.names = name, *declared.names_in(options.get("aliases", ()))
            for alias in self.names:
                declared.check_name(alias)
            self.signature = Signature(function, declared.names_in(options.get("injected", ())))
            self.repeat = declared.repeat_signature(self.signature, options)
            dropped = declared.names_in(options.get("dropped", ()))
            self.arguments = Arguments(self.signature, extensions.codecs, dropped)
            self.retry_if = options.get("retry_if")
            self._matches = declared.matcher(options.get("on", Exception))
            self._reads_answers = not all(
                map(inspect.isclass, declared.tests_in(options.get("on", ())))
            )
            self._key = declared.key_reader(options.get("key"), self.signature)
            self._has_key = options.get("key") is not None
            late = options.get("late_result", False)
            self.late_result = parse_duration(_LATE_RESULT if late is True else late or "0s")
            self.is_leased = bool(self.late_result or options.get("write_ahead"))
            self.unique = options.get("unique", False)
            self.has_breaker = options.get("breaker", False)
            self.has_lanes = "lane" in options
            if self.has_lanes:
                self._lane_path = self._path("lane", options["lane"])
            self.configure(settings)
        except ValueError as error:
            raise ConfigError(f"handler {name!r}: {error}") from None

    def configure(self, settings: Settings, overrides: Mapping[str, str] = {}) -> None:
        """Only its owner calls this: the app's `LiveSettings`, or for a copy the engine."""
        self.in_force = resolve(
            self._options, settings, overrides, self.is_async, self.success_kind
        )
        self._is_encrypted = settings.keyring.encrypts
        self.metrics = HandlerMetrics(settings.namespace, self.name)

    @property
    def has_secrets(self) -> bool:
        """By its hints, once those can be resolved."""
        try:
            return bool(self.arguments.secret_names)
        except ConfigError, NameError:
            return False

    def declaration(self, settings: Settings) -> dict[str, list[str]]:
        """For operators to see: its settings without the live ones, each with its source."""
        concurrency = settings.async_concurrency if self.is_async else settings.concurrency
        defaults = {
            "rule": settings.rule,
            "timeout": format_duration(settings.timeout),
            "concurrency": concurrency,
        }
        shown = "rule", "timeout", "concurrency", "rate", "lane", "deadline", "breaker"
        declared = {
            name: [str(v), "code"] for name, v in self._options.items() if name in shown and v
        }
        if isinstance(key := self._options.get("key"), str):
            declared["key"] = [key, "code"]
        if self.has_secrets:
            declared["secrets"] = [", ".join(self.arguments.secret_names), "code"]
        return {name: [str(value), "default"] for name, value in defaults.items()} | declared

    def check(self) -> None:
        """What a worker needs, and could not be checked until the whole app was imported."""
        try:
            self.arguments.check()
            for signature in self.signature, self.repeat:
                for name in signature.provided:
                    provider = self.extensions.providers.find(signature, name)
                    if provider.is_async and not self.is_async:
                        raise ConfigError(f"it is not async, but the provider of {name!r} is")
        except (ConfigError, NameError) as error:
            raise ConfigError(f"handler {self.name!r}: {error}") from None

    def bind(self, args: Args, kwargs: Kwargs) -> tuple[Binding, str]:
        """A call's values by name, and its key. Raises `TypeError` as the call would."""
        bindings = self.signature.bind(args, kwargs)
        if len(bindings) == 1:
            return bindings[0], self.key_of(bindings[0].values)
        keyed = {key: each for each in bindings if (key := self.key_of(each.values))}
        if len(keyed) > 1:  # a wrong key could merge or cancel somebody else's task
            log.warning("%s has no key: list what its decorator supplies in `injected`", self.name)
        key = next(iter(keyed)) if len(keyed) == 1 else ""
        return keyed.get(key, bindings[0]), key

    def new_task(
        self, task_id: str, binding: Binding, key: str, stored: Stored, now: float
    ) -> Event:
        task = new_task(task_id, self.name, key, stored.arguments, now)
        task["secrets"], task["extra"] = stored.secrets, tracing.carrier()
        if binding.positions:
            task["extra"][POSITIONS] = binding.positions
        if self._has_key:
            task["extra"][OTHER_KEY] = ""
        if stored.types:
            task["extra"][TYPES] = stored.types
        if self.has_lanes:
            task["lane"] = text_at(self._lane_path, stored.arguments)
        return task

    def restore(self, task: Event) -> Kwargs:
        """Raises `Unfit`. Only arguments that do not fit are upgraded, so none is so twice."""
        stored = Stored(task["arguments"], task["secrets"], task["extra"].get(TYPES, ""))
        try:
            return self.arguments.restore(stored, self._is_encrypted)
        except Unfit:
            if "upgrade" not in self._options:
                raise
        is_hidden = self._is_encrypted or bool(stored.secrets) or self.has_secrets
        return self.arguments.restore(upgraded(stored, self._options["upgrade"]), is_hidden)

    def complete(self, task: Event, is_new: bool = True) -> None:
        """Fill in what a sender without the signature could not know: secrets, key and lane."""
        if is_new and self.arguments.secret_names:
            mask_whole(task, self.arguments.secret_names)
        if is_new and (task["secrets"] or self.has_secrets):
            hide_error(task)
            if RAW_IS_RECORD in task["extra"] and self.consumes:
                task["extra"] = task["extra"] | {RAW_IS_SECRET: ""}
        if self._has_key and OTHER_KEY not in task["extra"]:
            self._work_out_key(task)
        elif KEY_BEFORE_REPAIR in task["extra"]:
            task["key"] = task["key"] or task["extra"][KEY_BEFORE_REPAIR]
        if self.has_lanes and not task["lane"]:
            task["lane"] = text_at(self._lane_path, task["arguments"])

    def key_of(self, values: Kwargs) -> str:
        """A key only helps to find a task, so one that cannot be read must not lose it."""
        try:
            if not self.arguments.secret_names:
                return key_text(self._key(values))
            return key_text(self._key(values), self.arguments.dump_secret(values).secret_texts())
        except Exception as error:
            log.warning("the key of %s cannot be read: %s", self.name, type(error).__name__)
            return ""

    def _work_out_key(self, task: Event) -> None:
        """From the values that the handler will get, as a caller with the handler would have.

        That replaces another spelling of the same key, but not a key of the sender's own choice.
        """
        try:
            values = self.restore(task)
        except Unfit:  # it will be held, and the next worker's code may do better
            return
        given, key = task["key"], self.key_of(values)
        extra = task["extra"] = dict(task["extra"])
        if extra.pop(KEY_BEFORE_REPAIR, key) != key:
            task["created_at"] = task["at"]  # older cancels of its new key were not meant for it
        if not given or (key and given != key and self._is_a_spelling(given, key, task, values)):
            task["key"], extra[OTHER_KEY] = key, given
        else:
            extra[OTHER_KEY] = "" if given == key else key

    def _is_a_spelling(self, given: str, key: str, task: Event, values: Kwargs) -> bool:
        """As `str` gives it, which is what 0.1.0 stored, or as the JSON has it."""
        path = self._options["key"]
        as_sent = text_at(path.split("."), task["arguments"]) if isinstance(path, str) else ""
        return given in (as_sent, *spellings(str(self._key(values)))) or digest(given) == key

    def failure_in(self, result: object) -> FailedResult | None:
        try:
            return FailedResult(result, True) if self.retry_if and self.retry_if(result) else None
        except Exception as error:
            self._log_broken("retry_if", error)
            return FailedResult(result, False)

    def classify(self, error: BaseException) -> str:
        if isinstance(error, FailedResult):
            return FAILED if error.retryable else GAVE_UP
        if isinstance(error, GiveUp | NeverRan):
            return GAVE_UP if isinstance(error, GiveUp) else NOT_RETRYABLE
        try:
            return (
                FAILED if isinstance(error, RetryAfter) or self._matches(error) else NOT_RETRYABLE
            )
        except Exception as broken:
            self._log_broken("on", broken)
            return GAVE_UP

    def delay_after(self, error: BaseException) -> float | None:
        """The delay that an error asks for. `transient` may be inside any predicate of `on`."""
        if isinstance(error, RetryAfter):
            return error.seconds
        return retry_after_of(error) if self._reads_answers else None

    def outcome_of(
        self, error: BaseException, name: str, started_at: float, is_secret: bool
    ) -> Outcome:
        kind, message, traceback, hidden = describe(error, is_secret)
        id, delay = new_event_id(), self.delay_after(error)
        return Outcome(name, id, host(), started_at, kind, message, traceback, delay, hidden)

    def report(self, event: Event) -> None:
        self.metrics.record(event)
        if self.extensions.listeners:
            self.extensions.tell(self.name, event)

    def _path(self, option: str, text: object) -> list[str]:
        return declared.path_in(self.signature, option, text)

    def _log_broken(self, option: str, error: Exception) -> None:
        """Neither repeating the call nor forgetting it is safe, so a person decides."""
        kind = type(error).__name__  # its text may quote a secret
        log.error("`%s` of %s raised %s, so the task is dead", option, self.name, kind)
