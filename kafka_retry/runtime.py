"""What is behind a `RetryApp`, and is not public: its handlers, and its way to Kafka."""

import asyncio
from collections.abc import Callable
from functools import partial

from kafka_retry.calling.sender import Sender
from kafka_retry.core.errors import ConfigError
from kafka_retry.handlers.extensions import Extensions
from kafka_retry.handlers.handler import Handler
from kafka_retry.settings import Settings
lazy from kafka_retry.worker.kafka.member import Seat
lazy from kafka_retry.worker.loop import Worker
lazy from kafka_retry.worker.sources import check_database


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self.handlers: dict[str, Handler] = {}
        self.sender = Sender(settings, self.handlers)
        self.extensions = Extensions()

    def register(self, handler: Handler) -> None:
        for other in self.handlers.values():
            if twice := set(other.names).intersection(handler.names):
                raise ConfigError(f"handler {min(twice)!r} is declared twice")
        self.handlers[handler.name] = handler
        self.sender.live.refresh(handler)

    def find(self, name: str) -> Handler | None:
        """By its name or an alias."""
        others = (handler for handler in self.handlers.values() if name in handler.names)
        return self.handlers.get(name) or next(others, None)

    def check(self) -> None:
        for handler in self.handlers.values():
            handler.check()
            if handler.has_secrets:
                self.sender.check_secrets(handler.name)
        named = {hook.handler for hook in self.extensions.hooks}
        for name in named | {listener.handler for listener in self.extensions.listeners}:
            if name is not None and name not in self.handlers:
                raise ConfigError(f"a listener or hook names no handler: {name!r}")

    def workers(
        self, once: bool = False, seat: Seat | None = None
    ) -> Callable[[asyncio.AbstractEventLoop | None], Worker]:
        """A maker of workers, which all have the settings as they are now."""
        settings = self.sender.settings
        if not settings.enabled:
            raise ConfigError("kafka-retry is switched off by the setting `enabled`")
        if not self.handlers:
            raise ConfigError(f"the app {settings.namespace} has no handlers")
        self.check()
        _ = settings.keyring.ids  # which fetches them, or says why not
        check_database(settings, self.handlers.values())
        return partial(Worker, settings, self.handlers, once, seat=seat)
