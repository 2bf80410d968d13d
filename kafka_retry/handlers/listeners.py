"""Listeners hear what happened, each on its own thread, so that none can harm a task."""

import asyncio
import atexit
import inspect
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from queue import Full, Queue
from typing import Literal, Self, get_args
from weakref import WeakSet

from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import DEAD, NOT_RETRYABLE, SUCCEEDED, Event
from kafka_retry.observe.logs import Throttled, log

Happening = Literal["attempt", "success", "death", "unretried"]

_BACKLOG = 10_000
_EXIT_WAIT = 2.0
_HAPPENED: dict[str, Callable[[Event], bool]] = {
    "attempt": lambda event: bool(event["outcome"] and event["task_id"]),
    "success": lambda event: event["kind"] == SUCCEEDED,
    "death": lambda event: event["kind"] == DEAD and bool(event["task_id"]),
    "unretried": lambda event: event["outcome"] == NOT_RETRYABLE,
}


@dataclass(frozen=True)
class Report:
    """What a listener is told. Secrets are masked."""

    task_id: str | None  # none for an original call's error that made no task
    handler: str
    key: str | None
    arguments: str  # as JSON
    number: int
    outcome: str | None  # none for a death without an attempt
    duration: float
    error_type: str | None
    error_message: str | None
    traceback: str | None
    next_due_at: datetime | None
    reason: str | None

    @classmethod
    def of(cls, event: Event) -> Self:
        failed = event["outcome"] != SUCCEEDED
        return cls(
            event["task_id"] or None,
            event["handler"],
            event["key"] or None,
            event["arguments"],
            event["attempt"],
            event["outcome"] or None,
            event["duration"],
            event["error_type"] or None if failed else None,
            event["error_message"] or None if failed else None,
            event["traceback"] or None,
            datetime.fromtimestamp(event["due_at"], UTC) if event["due_at"] else None,
            event["reason"] or None,
        )


class Listener:
    def __init__(
        self, happening: str, function: Callable[[Report], object], handler: str | None
    ) -> None:
        if happening not in _HAPPENED:
            raise ConfigError(f"cannot listen for {happening!r}: use one of {get_args(Happening)}")
        self.handler = handler
        self._happened, self._function = _HAPPENED[happening], function
        self._log = Throttled()
        self.reset()
        _LISTENERS.add(self)

    def reset(self) -> None:
        self._queue: Queue[Report] = Queue(_BACKLOG)
        self._unstarted = threading.Lock()

    def offer(self, event: Event) -> None:
        if not self._happened(event):
            return
        try:
            self._queue.put_nowait(Report.of(event))
            if self._unstarted.acquire(blocking=False):
                threading.Thread(
                    target=self._serve, name="kafka-retry-listener", daemon=True
                ).start()
        except (Full, RuntimeError):
            self._log.warning("the listener %s is behind, and misses reports", self._function)

    def wait(self, deadline: float) -> None:
        """Until it has heard everything, or the monotonic `deadline`."""
        queue = self._queue
        with queue.all_tasks_done:
            queue.all_tasks_done.wait_for(
                lambda: not queue.unfinished_tasks, deadline - time.monotonic()
            )

    def _serve(self) -> None:
        queue, runner = self._queue, asyncio.Runner()
        while True:
            report = queue.get()
            try:
                if inspect.iscoroutine(result := self._function(report)):
                    runner.run(result)
            except BaseException:
                log.exception("the listener %s failed", self._function)
            queue.task_done()


def _finish_all() -> None:
    deadline = time.monotonic() + _EXIT_WAIT
    for listener in list(_LISTENERS):
        listener.wait(deadline)


def _reset_all() -> None:
    for listener in _LISTENERS:
        listener.reset()


_LISTENERS: WeakSet[Listener] = WeakSet()
atexit.register(_finish_all)
os.register_at_fork(after_in_child=_reset_all)
