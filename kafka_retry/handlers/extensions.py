"""What an app offers all of its handlers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kafka_retry.core.attempt import Attempt
from kafka_retry.core.event import Event
from kafka_retry.handlers.listeners import Listener
from kafka_retry.handlers.providers import Providers
from kafka_retry.handlers.schema import Codec


class Hook(NamedTuple):
    context: Callable[[Attempt], Any]
    handler: str | None


@dataclass
class Extensions:
    codecs: dict[type, Codec] = field(default_factory=dict)
    providers: Providers = field(default_factory=Providers)
    hooks: list[Hook] = field(default_factory=list)
    listeners: list[Listener] = field(default_factory=list)
    _listener_wait: float = 0.0

    @contextmanager
    def waiting_for_listeners(self, seconds: float) -> Iterator[None]:
        """Meanwhile, `tell` returns only when they have heard, or after this long."""
        self._listener_wait = seconds
        try:
            yield
        finally:
            self._listener_wait = 0.0

    def tell(self, handler: str, event: Event) -> None:
        for listener in self.listeners:
            if listener.handler in (None, handler):
                listener.offer(event, self._listener_wait)
