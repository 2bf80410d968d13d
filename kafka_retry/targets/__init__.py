"""Handlers that are declared in `kafka-retry.toml`, and need no code."""

from collections.abc import Mapping
from typing import Any, cast

from kafka_retry.app import RetryApp, runtime_of
from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.core.event import REPUBLISHED, SUCCEEDED, Event
from kafka_retry.handlers.arguments import Unfit
from kafka_retry.handlers.handler import Handler
from kafka_retry.handlers.options import Options, check_name
from kafka_retry.handlers.records import record_of
from kafka_retry.handlers.signature import Kwargs
from kafka_retry.settings import Settings
from kafka_retry.targets.kafka import republisher

_ABOUT_READING = {"group", "start", "ordered", "on_death"}


class Target(Handler):
    """Its function has no parameters: it passes its task's arguments on as they are."""

    def restore(self, task: Event) -> Kwargs:
        return {}

    def _path(self, option: str, text: object) -> list[str]:
        return str(text).split(".")


class _Republisher(Target):
    def configure(self, settings: Settings, overrides: Mapping[str, str] = {}) -> None:
        self._target = settings.handlers[self.name]
        self.success_kind = SUCCEEDED if self.late_result else REPUBLISHED
        super().configure(settings, overrides)

    def restore(self, task: Event) -> Kwargs:
        if (record := record_of(task)) and (why := self._target.why_not_back_to(record.topic)):
            raise Unfit(why)
        return {}


def declare_targets(app: RetryApp) -> None:
    runtime = runtime_of(app)
    for name, target in app.settings.handlers.items():
        check_name(name)
        options: dict[str, Any] = target.model_dump(
            include=set(Options.__annotations__), exclude_none=True
        )
        if target.url:
            try:
                from kafka_retry.targets.http import RETRYABLE, push, webhook
            except ImportError:
                raise ConfigError(f"handler {name!r} needs the `http` extra installed") from None
            options["on"] = RETRYABLE
            function: Any = (webhook if target.consume is None else push)(app, name, target)
        else:
            function, options["on"] = republisher(app, target), Unavailable
        if target.consume is not None:
            options |= target.model_dump(include=_ABOUT_READING, exclude_none=True)
            app.consume(name, topic=target.consume, **options)(function)
            continue
        kind = _Republisher if target.topic else Target
        runtime.register(
            kind(name, function, cast(Options, options), app.settings, runtime.extensions)
        )
