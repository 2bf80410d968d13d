"""Handlers that are declared in `kafka-retry.toml`, and need no code."""

from typing import Any, cast

from kafka_retry.app import RetryApp, runtime_of
from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.core.event import REPUBLISHED, Event
from kafka_retry.handlers.handler import Handler
from kafka_retry.handlers.options import Options, check_name
from kafka_retry.handlers.signature import Kwargs
from kafka_retry.targets.kafka import republisher


class Target(Handler):
    """Its function has no parameters: it passes its task's arguments on as they are."""

    def restore(self, task: Event) -> Kwargs:
        return {}

    def _path(self, option: str, text: object) -> list[str]:
        return str(text).split(".")


class _Republishing(Target):
    success_kind = REPUBLISHED


def declare_targets(app: RetryApp) -> None:
    runtime = runtime_of(app)
    for name, target in app.settings.handlers.items():
        check_name(name)
        options: dict[str, Any] = target.model_dump(
            include=set(Options.__annotations__), exclude_none=True
        )
        if target.url:
            try:
                from kafka_retry.targets.http import RETRYABLE, webhook
            except ImportError:
                raise ConfigError(f"handler {name!r} needs the `http` extra installed") from None
            function: Any = webhook(app, name, target)
            options["on"] = RETRYABLE
        else:
            function, options["on"] = republisher(app, target), Unavailable
        kind = _Republishing if target.topic and not target.late_result else Target
        runtime.register(
            kind(name, function, cast(Options, options), app.settings, runtime.extensions)
        )
