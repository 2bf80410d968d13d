"""What is too slow for a request: readings that refresh themselves, and bulk actions."""

import threading
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.observe.logs import log
from kafka_retry.wire.ids import new_id

_FIRST_WAIT = 0.1
_FRESH_FOR = 2.0
_MOST_READINGS = 64
_MOST_JOBS = 100


@dataclass
class Reading:
    """The last result of something slow. With neither value nor error, the first is under way."""

    value: Any = None
    error: str = ""
    as_of: float = 0.0  # when the reading that gave the value began
    stale_at: float = 0.0
    idle: threading.Lock = field(default_factory=threading.Lock)
    arrived: threading.Event = field(default_factory=threading.Event)

    @property
    def loading(self) -> bool:
        return not self.arrived.is_set()


class Readings:
    def __init__(self) -> None:
        self._all: dict[Hashable, Reading] = {}
        self._lock = threading.Lock()
        self._at_once = threading.Semaphore(4)

    def get(self, key: Hashable, read: Callable[[], Any], wait: bool = True) -> Reading:
        with self._lock:
            reading = self._all[key] = self._all.pop(key, Reading())
            if len(self._all) > _MOST_READINGS:
                del self._all[next(iter(self._all))]
        if time.monotonic() >= reading.stale_at and reading.idle.acquire(blocking=False):
            threading.Thread(target=self._refresh, args=[reading, read], daemon=True).start()
        reading.arrived.wait(_FIRST_WAIT * wait)
        return reading

    def forget(self) -> None:
        """After an action, so that no page shows the state from before it."""
        with self._lock:
            self._all.clear()

    def _refresh(self, reading: Reading, read: Callable[[], Any]) -> None:
        with self._at_once:
            began, as_of = time.monotonic(), time.time()
            try:
                reading.value, reading.error, reading.as_of = read(), "", as_of
            except Exception as error:
                reading.value, reading.error = None, _explain(error)
        # A page that is left open keeps a slow reading busy for a fifth of the time at most.
        rest = 0 if reading.error else 4 * (time.monotonic() - began)
        reading.stale_at = time.monotonic() + max(_FRESH_FOR, rest)
        reading.arrived.set()
        reading.idle.release()


@dataclass
class Job:
    title: str
    total: int | None
    done: int = 0
    running: bool = True
    stopping: bool = False
    error: str = ""
    id: str = field(default_factory=new_id)


class Jobs:
    def __init__(self, on_end: Callable[[], None]) -> None:
        self.all: dict[str, Job] = {}
        self._on_end = on_end

    def start(self, title: str, total: int | None, steps: Callable[[], Iterable[int]]) -> Job:
        job = Job(title, total)
        self.all = dict(list(self.all.items())[-_MOST_JOBS:]) | {job.id: job}
        threading.Thread(target=self._run, args=[job, steps], daemon=True).start()
        return job

    def _run(self, job: Job, steps: Callable[[], Iterable[int]]) -> None:
        try:
            for step in steps():
                job.done += step
                if job.stopping:
                    break
        except Exception as error:
            job.error = _explain(error)
        self._on_end()
        job.running = False


def _explain(error: Exception) -> str:
    if isinstance(error, Unavailable | ConfigError):
        return str(error)
    log.error("the dashboard failed", exc_info=error)
    return f"{type(error).__name__}; the server's log has more"
