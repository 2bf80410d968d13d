"""What is too slow for a request is read in the background, and shown only while it is fresh."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.observe.logs import log

_FIRST_WAIT = 0.1
_SHORTEST_REST = 2.0
_MOST_READINGS = 64


class Reading(NamedTuple):
    """With neither value nor error, it is under way."""

    value: Any = None
    error: str = ""
    as_of: float = 0.0  # when it began

    @property
    def loading(self) -> bool:
        return not self.as_of


@dataclass
class _Slot:
    last: Reading = field(default_factory=Reading)
    renew_at: float = 0.0
    too_old_at: float = 0.0
    idle: threading.Event = field(default_factory=threading.Event)
    is_reading: bool = False


class Readings:
    def __init__(self) -> None:
        self._slots: dict[Hashable, _Slot] = {}
        self._lock = threading.Lock()
        self._at_once = threading.Semaphore(4)

    def get(
        self,
        key: Hashable,
        read: Callable[[], Any],
        any_age: bool = False,
        longest_rest: float = inf,
    ) -> Reading:
        with self._lock:
            slot = self._slots[key] = self._slots.pop(key, _Slot())
            if len(self._slots) > _MOST_READINGS:
                del self._slots[next(iter(self._slots))]
            if time.time() >= slot.renew_at and not slot.is_reading:
                slot.is_reading = True
                slot.idle.clear()
                threading.Thread(
                    target=self._renew, args=[slot, read, longest_rest], daemon=True
                ).start()
        if time.time() >= slot.too_old_at and not any_age:
            slot.idle.wait(_FIRST_WAIT)
        return slot.last if any_age or time.time() < slot.too_old_at else Reading()

    def forget(self) -> None:
        """After an action, so that no page shows the state from before it."""
        with self._lock:
            self._slots.clear()

    def _renew(self, slot: _Slot, read: Callable[[], Any], longest_rest: float) -> None:
        with self._at_once:
            began = time.time()
            try:
                slot.last = Reading(read(), "", began)
            except Exception as error:
                slot.last = Reading(None, explain(error), began)
        # A page that is left open keeps a slow reading busy for a fifth of the time at most.
        took = time.time() - began
        rest = 0 if slot.last.error else min(4 * took, longest_rest)
        slot.renew_at = began + took + max(_SHORTEST_REST, rest)
        slot.too_old_at = slot.renew_at + max(_SHORTEST_REST, 2 * took)
        with self._lock:
            slot.is_reading = False
            slot.idle.set()


def explain(error: Exception) -> str:
    if isinstance(error, Unavailable | ConfigError):
        return str(error)
    log.error("the dashboard failed", exc_info=error)
    return f"{type(error).__name__}; the server's log has more"
