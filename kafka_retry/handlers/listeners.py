"""Listeners hear what happened, each on its own thread, so that none can harm a task."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from queue import Full, Queue
from typing import Literal, Self, get_args

from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import DEAD, MASK, NOT_RETRYABLE, SUCCEEDED, Event
from kafka_retry.core.keys import SECRET
from kafka_retry.forks import PerProcess
from kafka_retry.observe.logs import Throttled, log
from kafka_retry.wire.public import shown_arguments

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
            MASK if event["key"].startswith(SECRET) else event["key"] or None,
            shown_arguments(event),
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
        self._queue = PerProcess(partial(_start, function), partial(_wait, timeout=_EXIT_WAIT))

    def offer(self, event: Event, wait: float) -> None:
        """Then wait up to `wait` seconds for the function to have heard everything."""
        if not self._happened(event):
            return
        try:
            (queue := self._queue.get()).put_nowait(Report.of(event))
        except Full, RuntimeError:
            self._log.warning("the listener %s is behind, and misses reports", self._function)
        else:
            if wait:
                _wait(queue, wait)


def _start(function: Callable[[Report], object]) -> Queue[Report]:
    queue: Queue[Report] = Queue(_BACKLOG)
    threading.Thread(
        target=_serve, args=[function, queue], name="kafka-retry-listener", daemon=True
    ).start()
    return queue


def _serve(function: Callable[[Report], object], queue: Queue[Report]) -> None:
    runner = asyncio.Runner()
    while True:
        report = queue.get()
        try:
            if inspect.iscoroutine(result := function(report)):
                runner.run(result)
        except BaseException:
            log.exception("the listener %s failed", function)
        queue.task_done()


def _wait(queue: Queue[Report], timeout: float) -> None:
    with queue.all_tasks_done:
        queue.all_tasks_done.wait_for(lambda: not queue.unfinished_tasks, timeout)
