"""A caller's view of the live settings. It follows them from its first call, in each process."""

from collections.abc import Mapping
from contextlib import suppress

from kafka_retry.core.control import CONFIG, Control
from kafka_retry.forks import PerProcess, may_start_threads
from kafka_retry.handlers.handler import Handler
from kafka_retry.kafka.control import Follower
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import Change


class LiveSettings:
    def __init__(self, settings: Settings, handlers: Mapping[str, Handler]) -> None:
        self.control = Control()
        self.wanted = settings.enabled and settings.follow_control
        self._settings, self._handlers = settings, handlers
        self._follower = PerProcess(self._follow, Follower.close)

    def start(self) -> None:
        if self.wanted and not self._follower.is_made() and may_start_threads():
            with suppress(RuntimeError):  # no thread can be started now; the next call tries again
                self._follower.get()

    def close(self) -> None:
        self._follower.close()

    def _follow(self) -> Follower:
        return Follower(self._settings, "callers", self._apply)

    def _apply(self, changes: list[Change]) -> None:
        if settings := [change for change in changes if change[0][0] == CONFIG]:
            for change in settings:
                self.control.apply(*change)
            for handler in list(self._handlers.values()):
                handler.configure(self._settings, self.control.overrides(handler.name))
