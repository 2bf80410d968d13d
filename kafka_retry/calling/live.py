"""A caller's view of the live settings. It follows them from its first call, in each process."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy

from kafka_retry.core.control import CONFIG, Control
from kafka_retry.forks import PerProcess, may_start_threads
from kafka_retry.handlers.handler import Handler
from kafka_retry.kafka.control import Follower
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import Change


class LiveSettings:
    """The owner of the settings in force of an app's handlers."""

    def __init__(self, settings: Settings, handlers: Mapping[str, Handler]) -> None:
        self.control = Control()
        self._settings, self._handlers = settings, handlers
        self._following = settings.enabled and settings.follow_control
        self._follower = PerProcess(self._follow, Follower.close)
        self._changing = PerProcess(lambda: threading.RLock())

    def start(self) -> None:
        if self._following and not self._follower.is_made() and may_start_threads():
            with suppress(RuntimeError):  # no thread can be started now; the next call tries again
                self._follower.get()

    def close(self) -> None:
        self._follower.close()

    @contextmanager
    def unfollowed(self) -> Iterator[None]:
        self.close()
        before, self._following = self._following, False
        try:
            yield
        finally:
            self._following, self.control = before, Control()
            self.refresh()

    def configure(self, settings: Settings) -> None:
        for handler in self._handlers.values():
            copy(handler).configure(settings)  # so that nothing changes if one is refused
        was_following = self._follower.is_made()
        self.close()
        if _place_of(settings) != _place_of(self._settings) or not settings.follow_control:
            self.control = Control()
        self._settings, self._following = settings, settings.enabled and settings.follow_control
        self.refresh()
        if was_following:
            self.start()

    def apply(self, changes: Iterable[Change]) -> None:
        if settings := [change for change in changes if change[0][0] == CONFIG]:
            with self._changing.get():
                for change in settings:
                    self.control.apply(*change)
                self.refresh()

    def refresh(self, only: Handler | None = None) -> None:
        with self._changing.get():
            for handler in [only] if only else list(self._handlers.values()):
                self.control.declare(handler.names)
                handler.configure(self._settings, self.control.overrides(handler.name))

    def _follow(self) -> Follower:
        return Follower(self._settings, "callers", self.apply)


def _place_of(settings: Settings) -> tuple[str, str]:
    return settings.bootstrap_servers, settings.topics.control
