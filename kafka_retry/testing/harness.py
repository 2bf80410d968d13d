"""An app's whole pipeline inside one test."""

import asyncio
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import Context
from dataclasses import dataclass
from datetime import UTC, datetime
from random import Random
from tempfile import TemporaryDirectory
from typing import Any, Self
from unittest.mock import patch

from kafka_retry.app import RetryApp
from kafka_retry.core.decide import revive
from kafka_retry.core.durations import Duration, parse_duration
from kafka_retry.core.event import DEAD, Event, status_of, version_of
from kafka_retry.core.offsets import Commit
from kafka_retry.testing.memory import MemoryDriver, MemoryTopics
from kafka_retry.wire.codec import decode
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write, writes_for
from kafka_retry.worker.attempts import Result, Services, attempt, attempt_async
from kafka_retry.worker.engine import Engine
from kafka_retry.worker.line import Line
from kafka_retry.worker.partition import Job
from kafka_retry.worker.unique import Claims

_ROUNDING = 0.001  # due times are rounded up to the microsecond, attempt after attempt


@dataclass(frozen=True)
class TaskView:
    """A task as the database would show it."""

    task_id: str
    handler: str
    key: str | None
    arguments: dict[str, Any]
    status: str
    attempts: int
    outcomes: list[str]
    next_due_at: datetime | None
    error_type: str | None
    error_message: str | None
    reason: str | None


class RetryHarness:
    """While it is open, the app's tasks stay in memory and run only when time is advanced.

    Attempts run one at a time and take no time, so timeouts never strike.
    """

    def __init__(self, app: RetryApp, *, start: datetime | None = None) -> None:
        self._app = app
        self._now = start.timestamp() if start else float(int(time.time()))
        self._topics = MemoryTopics(self._clock)
        names, engine = app.settings.topics, Engine(app.settings, app.handlers, random=Random(0))
        self._driver = MemoryDriver(engine, self._topics, names.control)
        self._driver.assign(
            {name: Commit(0) for name in (names.inbox, *names.tiers, names.replay, names.leases)},
            self._now,
        )
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._stack.callback(self._runner.close)
        folder = self._stack.enter_context(TemporaryDirectory())
        # Claims go to a database of the test's own, never the app's.
        apart = self._app.settings.model_copy(update={"database_url": f"sqlite:///{folder}/claims"})
        engine = self._driver.engine
        self._services = Services(self._app.sender, Claims(apart, engine.control, engine.intake))
        if fallback := self._app.sender.fallback:
            fallback.engine()  # which makes the table, for transactions to use
        swaps: dict[str, Any] = {
            "clock": self._clock,
            "sleep": self._sleep,
            "sleep_async": self._sleep_async,
        }
        self._stack.enter_context(patch.multiple(self._app.sender, publisher=self._topics, **swaps))
        self._stack.enter_context(patch.object(self._app.sender.live, "wanted", False))
        self._stack.enter_context(patch.object(self._app.extensions, "listener_wait", 0.5))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @contextmanager
    def kafka_down(self) -> Iterator[None]:
        """Callers' writes fail meanwhile."""
        with patch.object(self._topics, "down", True):
            yield

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._now, UTC)

    def advance(self, duration: Duration = "0s") -> None:
        """Move the clock on, running each attempt at its due time."""
        for line, job in self._due(duration):
            if not line.handler.is_async:
                result = Context().run(attempt, line.handler, job, self._services)
            elif asyncio._get_running_loop():
                raise RuntimeError("in an async test, use `await harness.aadvance(...)`")
            else:
                result = self._runner.run(
                    attempt_async(line.handler, job, self._services), context=Context()
                )
            self._finish(line, job, result)

    async def aadvance(self, duration: Duration = "0s") -> None:
        """As `advance`, with `async` handlers on the test's own event loop."""
        for line, job in self._due(duration):
            if line.handler.is_async:
                result = await asyncio.create_task(
                    attempt_async(line.handler, job, self._services), context=Context()
                )
            else:
                result = await asyncio.to_thread(
                    Context().run, attempt, line.handler, job, self._services
                )
            self._finish(line, job, result)

    @property
    def tasks(self) -> list[TaskView]:
        """Every task, oldest first."""
        return [_view(events) for events in self._history().values()]

    def task(self, task_id: str | None) -> TaskView:
        return _view(self._history()[task_id or ""])

    @property
    def dead_letters(self) -> list[TaskView]:
        return [task for task in self.tasks if task.status == DEAD]

    def replay(self, task_id: str | None = None) -> int:
        """Replay one dead letter, or all. They run at the next `advance`. Returns how many."""
        dead = {task.task_id for task in self.dead_letters if task_id in (None, task.task_id)}
        names = self._app.settings.topics
        letters = (decode(record.value()) for record in self._topics.logs[names.dlt])
        for event in {e["task_id"]: e for e in letters if e["task_id"] in dead}.values():
            replayed = revive(event, "test", new_id(), self._now)
            self._topics.append(writes_for(replayed, names, self._now))
        return len(dead)

    def _clock(self) -> float:
        return self._now

    def _sleep(self, seconds: float) -> None:
        self._now += seconds

    async def _sleep_async(self, seconds: float) -> None:
        self._sleep(seconds)

    def _due(self, duration: Duration) -> Iterator[tuple[Line, Job]]:
        until = self._now + parse_duration(duration)
        driver, engine = self._driver, self._driver.engine
        self._app.check()
        engine.lines.retune()  # for handlers that the test has declared since
        self._relay()
        while True:
            any_read = driver.read(self._now)
            yield from driver.start(self._now)
            if not (driver.flush() or any_read):
                engine.sweep(self._now)
                if engine.outbound.writes:
                    continue
                waiting = (line.opens_at for line in engine.lines.active)
                if (
                    soonest := min(
                        [engine.next_event(self._now), engine.leases.next_expiry(), *waiting]
                    )
                ) > until + _ROUNDING:
                    self._now = max(self._now, until)
                    return
                self._now = max(self._now, soonest)

    def _relay(self) -> None:
        def send(writes: Sequence[Write]) -> list[bool]:
            self._topics.append(writes)
            return [True] * len(writes)

        if (fallback := self._app.sender.fallback) and not self._topics.down:
            from kafka_retry.db.relay import relay_some

            while relay_some(fallback.engine(), self._app.settings, send, self._now):
                pass

    def _finish(self, line: Line, job: Job, result: Result) -> None:
        line.done(job)
        self._driver.engine.finish(line, job, result, self._now)

    def _history(self) -> dict[str, list[Event]]:
        tasks: dict[str, dict[str, Event]] = {}
        for record in self._topics.logs[self._app.settings.topics.history]:
            event = decode(record.value())
            tasks.setdefault(event["task_id"], {})[event["event_id"]] = event
        return {task_id: list(events.values()) for task_id, events in tasks.items()}


def _view(events: list[Event]) -> TaskView:
    last = max(events, key=version_of)
    return TaskView(
        last["task_id"],
        last["handler"],
        last["key"] or None,
        json.loads(last["arguments"] or "{}"),
        status_of(last),
        last["attempt"],
        [event["outcome"] for event in events if event["outcome"]],
        datetime.fromtimestamp(last["due_at"], UTC) if last["due_at"] else None,
        last["error_type"] or None,
        last["error_message"] or None,
        last["reason"] or None,
    )
