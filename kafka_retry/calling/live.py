"""A caller's view of the live settings. It follows them from its first call, in each process."""

import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from weakref import WeakSet

from kafka_retry.core.control import CONFIG, Control
from kafka_retry.handlers.handler import Handler
from kafka_retry.kafka.control import Follower
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import Change


class LiveSettings:
    def __init__(self, settings: Settings, handlers: Mapping[str, Handler]) -> None:
        self.control = Control()
        self._settings, self._handlers = settings, handlers
        self.reset()
        _ALL.add(self)

    def reset(self) -> None:
        self.unstarted = self._settings.enabled and self._settings.follow_control
        self._once = threading.Lock()
        self._follower: Follower | None = None

    def start(self) -> None:
        if self.unstarted and self._once.acquire(blocking=False):
            self.unstarted = False
            with suppress(RuntimeError):  # the interpreter is exiting
                self._follower = Follower(self._settings, "callers", self._apply)

    def close(self) -> None:
        if self._follower:
            self._follower.close()

    def _apply(self, changes: list[Change]) -> None:
        if settings := [change for change in changes if change[0][0] == CONFIG]:
            for change in settings:
                self.control.apply(*change)
            for handler in list(self._handlers.values()):
                handler.configure(self._settings, self.control.overrides(handler.name))


def _reset_all() -> None:
    for live in _ALL:
        live.reset()


_ALL: WeakSet[LiveSettings] = WeakSet()
os.register_at_fork(after_in_child=_reset_all)
