"""A handler that consumes topics, checked when it is declared."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from inspect import Parameter
from typing import Any, Literal, cast

from kafka_retry.core.errors import ConfigError
from kafka_retry.handlers.extensions import Extensions
from kafka_retry.handlers.handler import Handler
from kafka_retry.handlers.options import Options, SharedOptions, names_in
from kafka_retry.handlers.payloads import PayloadReader
from kafka_retry.handlers.records import KafkaRecord
from kafka_retry.handlers.schema import UnstorableHint
from kafka_retry.handlers.signature import Signature
from kafka_retry.kafka.subscriptions import Subscription, Topics
from kafka_retry.settings import Settings

_NO_SENSE = {
    "key": "a task's key is its record's",
    "lane": "records are read in their partitions' order, so one lane cannot step aside",
    "unique": "records with one key already run one at a time",
    "write_ahead": "the topic has each record before it runs",
    "late_result": "a record is finished when its handler returns",
    "suppress": "there is no caller to raise to",
    "dropped": "its task stores the record, and no parameters",
    **dict.fromkeys(("local_rule", "local_only"), "begin `rule` with a short delay instead"),
}


class ConsumeOptions(SharedOptions, total=False):
    """docs/consuming.md describes each of these."""

    group: str
    start: Literal["earliest", "latest"]
    ordered: bool
    on_death: Literal["block", "continue"]


class TopicHandler(Handler):
    consumes = True

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        topics: Topics,
        options: ConsumeOptions,
        settings: Settings,
        extensions: Extensions,
    ) -> None:
        own = ConsumeOptions.__optional_keys__ - SharedOptions.__optional_keys__
        shared = cast(Options, {option: v for option, v in options.items() if option not in own})
        try:
            _check_options(options)
            self.record_names = _record_parameters(function, options)
        except ValueError as error:
            raise ConfigError(f"handler {name!r}: {error}") from None
        shared["injected"] = *names_in(options.get("injected", ())), *self.record_names
        super().__init__(name, function, shared, settings, extensions)
        self.subscription = Subscription.of(name, topics, options.get("group"), settings)
        self.start = options.get("start", "earliest")
        self.is_ordered = options.get("ordered", True)
        self.continues_after_death = options.get("on_death") == "continue"
        self.value_name = self._find_value()

    def check(self) -> None:
        super().check()
        try:
            _ = self.payloads
        except UnstorableHint:
            raise ConfigError(f"handler {self.name!r}: no JSON fits its value's hint") from None

    @cached_property
    def payloads(self) -> PayloadReader:
        return PayloadReader(
            self.signature.stored_hint(self.value_name), self.extensions.codecs, self._is_encrypted
        )

    @cached_property
    def takes_the_value_alone(self) -> bool:
        """And can be given it by position."""
        is_first = (
            self.signature.positional[:1] == [self.value_name] and not self.signature.meddling
        )
        by_name = self.record_names or self._options.get("injected")
        return is_first and not (by_name or self.payloads.wants_record)

    def _find_value(self) -> str:
        signature = self.signature
        first = next(iter(signature.stored.values()), None)
        if not first or first.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            raise ConfigError(f"handler {self.name!r}: it needs a parameter for the record's value")
        if others := signature.required - {first.name}:
            raise ConfigError(
                f"handler {self.name!r}: only its first parameter comes from the record, so "
                f"{min(others)!r} needs a default, such as Provided()"
            )
        return first.name


def _check_options(options: ConsumeOptions) -> None:
    for option in _NO_SENSE.keys() & options.keys():
        raise ValueError(f"`{option}` is not for a handler that consumes: {_NO_SENSE[option]}")
    choices: dict[str, tuple[object, ...]] = {
        "start": ("earliest", "latest"),
        "on_death": ("block", "continue"),
        "ordered": (True, False),
    }
    for option, (one, other) in choices.items():
        if options.get(option, one) not in (one, other):
            raise ValueError(f"`{option}` is {one!r} or {other!r}")
    if "on_death" in options and not options.get("ordered", True):
        raise ValueError("`on_death` is about order, and so needs ordered=True")


def _record_parameters(function: Callable[..., Any], options: ConsumeOptions) -> list[str]:
    """Those written `record: KafkaRecord = Provided()`."""
    if not callable(function):
        return []
    signature, found = Signature(function, names_in(options.get("injected", ()))), []
    for name in signature.provided:
        with suppress(NameError):  # a class that is defined further down
            found += [name] * (signature.hint(name) is KafkaRecord)
    return found
