"""An app's whole pipeline inside one test."""

import asyncio
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass
from datetime import UTC, datetime
from random import Random
from tempfile import TemporaryDirectory
from typing import Any, Self

from pydantic_core import to_json
lazy from sqlalchemy import Engine as Database

from kafka_retry.app import RetryApp, runtime_of
from kafka_retry.core.clock import Clock
from kafka_retry.core.durations import Duration, parse_duration
from kafka_retry.core.event import DEAD, Event, status_of, version_of
from kafka_retry.core.filters import Filter
from kafka_retry.kafka.cluster import read_topic
from kafka_retry.operate import dead_letters
from kafka_retry.testing.driver import MemoryDriver
from kafka_retry.testing.memory import MemoryCluster, MemoryPublisher
from kafka_retry.wire.codec import decode
from kafka_retry.wire.records import Write
from kafka_retry.worker.declarations import declarations
from kafka_retry.worker.engine.engine import Engine
from kafka_retry.worker.engine.job import Job, Result
from kafka_retry.worker.engine.queue import TaskQueue
from kafka_retry.worker.execute.attempt import attempt, attempt_async
from kafka_retry.worker.maintenance.prune import close_cancelled
from kafka_retry.worker.sources import describe_sources
lazy from kafka_retry.db import database, keys, order
lazy from kafka_retry.db.relay import relay_some

_LISTENER_WAIT = 0.5  # so that a test can assert at once on what a listener heard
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
        self._runtime, self._settings = runtime_of(app), app.settings
        self._now = start.timestamp() if start else float(int(time.time()))
        self._clock = Clock(lambda: self._now, self._sleep, self._sleep_async)
        self._cluster = MemoryCluster(app.settings, self._clock)
        self._publisher = MemoryPublisher(self._cluster)
        engine = Engine(app.settings, self._runtime.handlers, random=Random(0))
        self._driver = MemoryDriver(engine, self._cluster)
        self._driver.assign(self._cluster.work_partitions(), self._now)
        self._cancels_heard = 0
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._stack.callback(self._runner.close)
        self._database: Database | None = None
        sender = self._runtime.sender
        if sender.fallback:
            sender.fallback.engine()  # which makes the table, for transactions to use
        self._stack.enter_context(sender.attached(self._publisher, self._clock))
        self._stack.enter_context(self._runtime.extensions.waiting_for_listeners(_LISTENER_WAIT))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @contextmanager
    def kafka_down(self) -> Iterator[None]:
        """Callers' writes fail meanwhile."""
        before, self._publisher.down = self._publisher.down, True
        try:
            yield
        finally:
            self._publisher.down = before

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._now, UTC)

    def produce(
        self,
        topic: str,
        value: object,
        *,
        key: str | bytes | None = None,
        headers: Mapping[str, str | bytes | None] | None = None,
    ) -> None:
        """Write a record, for handlers to consume at the next `advance`.

        Bytes and text go as they are, `None` is a tombstone, and any other value is made JSON.
        """
        data = _as_bytes(value) if isinstance(value, str | bytes | None) else to_json(value)
        its_headers = {name: _as_bytes(each) for name, each in (headers or {}).items()}
        self._cluster.append([Write(topic, data, _as_bytes(key), its_headers)])

    def advance(self, duration: Duration = "0s") -> None:
        """Move the clock on, running each attempt at its due time."""
        for queue, job in self._due(duration):
            if not queue.handler.is_async:
                result = Context().run(attempt, queue.handler, job, self._runtime.sender)
            elif asyncio._get_running_loop():
                raise RuntimeError("in an async test, use `await harness.aadvance(...)`")
            else:
                result = self._runner.run(
                    attempt_async(queue.handler, job, self._runtime.sender), context=Context()
                )
            self._finish(queue, job, result)

    async def aadvance(self, duration: Duration = "0s") -> None:
        """As `advance`, with `async` handlers on the test's own event loop."""
        for queue, job in self._due(duration):
            if queue.handler.is_async:
                result = await asyncio.create_task(
                    attempt_async(queue.handler, job, self._runtime.sender), context=Context()
                )
            else:
                result = await asyncio.to_thread(
                    Context().run, attempt, queue.handler, job, self._runtime.sender
                )
            self._finish(queue, job, result)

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
        wanted = Filter(task_ids=frozenset([task_id] if task_id else ()))
        return sum(dead_letters.replay(self._cluster, wanted, actor="test"))

    def _sleep(self, seconds: float) -> None:
        self._now += seconds

    async def _sleep_async(self, seconds: float) -> None:
        self._sleep(seconds)

    def _due(self, duration: Duration) -> Iterator[tuple[TaskQueue, Job]]:
        until = self._now + parse_duration(duration)
        driver, engine = self._driver, self._driver.engine
        engine.outbound.copies.forget()  # with the clock stopped, a reused id looks like a copy
        self._runtime.check()
        engine.queues.reconfigure()  # for handlers that the test has declared since
        self._relay()
        self._subscribe()
        while True:
            self._runtime.sender.live.apply(driver.obey(self._now))
            any_read = driver.read(self._now) | self._answer_keys()
            for topics in driver.topics:
                any_read |= topics.commit(topics.source.owned(), self._now) | topics.read(self._now)
            for started in driver.start(self._now):
                any_read = True
                yield started
            if driver.flush() or any_read or engine.turns.to_go_on or engine.order.is_pending:
                continue
            engine.sweep(self._now)
            if engine.cancels_heard != self._cancels_heard:
                self._cancels_heard = engine.cancels_heard
                handlers = engine.queues.handlers()
                close_cancelled(self._cluster, engine.control, handlers, self._database)
                for source in engine.sources:
                    source.opening.review_by(self._now)
                continue
            if driver.flush() or self._answer_keys():
                continue
            if engine.backlogs():
                continue
            waiting = (queue.opens_at for queue in engine.queues.active)
            timers = engine.next_event(self._now), engine.leases.next_expiry()
            soonest = min([*timers, engine.order.next_at(), *waiting])
            if soonest > until + _ROUNDING:
                self._now = max(self._now, until)
                return
            self._now = max(self._now, soonest)

    def _subscribe(self) -> None:
        """Every record that the test has produced is read, whatever `start` says."""
        driver, settings, handlers = self._driver, self._settings, self._runtime.handlers
        sources = describe_sources(settings, handlers.values(), driver.engine.control, {})
        if new := sources.keys() - {topics.source.handler.name for topics in driver.topics}:
            self._cluster.append(declarations(settings, handlers, driver.engine.control, sources))
            for name in sorted(new):
                driver.consume(name, sources[name])
        for topics in driver.topics:
            chosen = topics.source.handler.subscription.choose(
                {t for t, _ in self._cluster.logs}, settings
            )
            names = ((topic, 0) for topic in chosen)
            topics.assign([n for n in names if n not in topics.source.partitions], self._now)

    def _answer_keys(self) -> bool:
        """True if anything was asked. The key table is the test's own, never the app's."""
        engine, now = self._driver.engine, self._now
        engine.turns.step(now)
        unique, ordered = engine.keys.next_batch(now), engine.order.next_batch(now)
        if not (unique or ordered):
            return False
        if not self._database:
            folder = self._stack.enter_context(TemporaryDirectory())
            self._database = database.connect(f"sqlite:///{folder}/keys")
            self._stack.callback(self._database.dispose)
            database.migrate(self._database)
        if unique:
            namespace = self._settings.namespace
            engine.key_answers.take_in(keys.apply(self._database, namespace, unique, now), now)
        if ordered:
            answers = order.apply(self._database, self._settings, ordered, now, trusts_expiry=True)
            engine.order.take_in(answers, now)
        return True

    def _relay(self) -> None:
        def send(writes: Sequence[Write]) -> list[bool]:
            self._cluster.append(writes)
            return [True] * len(writes)

        if (fallback := self._runtime.sender.fallback) and not self._publisher.down:
            while relay_some(fallback.engine(), self._settings, send, self._now):
                pass

    def _finish(self, queue: TaskQueue, job: Job, result: Result) -> None:
        queue.done(job)
        self._driver.engine.finish(queue, job, result, self._now)

    def _history(self) -> dict[str, list[Event]]:
        tasks: dict[str, dict[str, Event]] = {}
        for record in read_topic(self._cluster, self._settings.topics.history):
            event = decode(record.value(), self._settings.keyring)
            tasks.setdefault(event["task_id"], {})[event["event_id"]] = event
        return {task_id: list(events.values()) for task_id, events in tasks.items()}


def _as_bytes(text: str | bytes | None) -> bytes | None:
    return text.encode() if isinstance(text, str) else text


def _view(events: list[Event]) -> TaskView:
    last, arguments = max(events, key=version_of), {}
    with suppress(ValueError, RecursionError):  # another producer may have sent anything
        arguments = json.loads(last["arguments"])
    return TaskView(
        last["task_id"],
        last["handler"],
        last["key"] or None,
        arguments,
        status_of(last),
        last["attempt"],
        [event["outcome"] for event in events if event["outcome"]],
        datetime.fromtimestamp(last["due_at"], UTC) if last["due_at"] else None,
        last["error_type"] or None,
        last["error_message"] or None,
        last["reason"] or None,
    )
