"""An app's way out: it stores events, and says `NotScheduled` when it cannot."""

import asyncio
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from kafka_retry.calling.fallback import Fallback, outbox_rows
from kafka_retry.calling.live import LiveSettings
from kafka_retry.core.clock import REAL, Clock
from kafka_retry.core.errors import ConfigError, NotScheduled, Unavailable
from kafka_retry.core.event import CALLER, DEAD, SUCCEEDED, Event
from kafka_retry.forks import PerProcess
from kafka_retry.handlers.arguments import Unstorable
from kafka_retry.handlers.diagnostics import host
from kafka_retry.handlers.handler import Handler
from kafka_retry.kafka.publisher import KafkaPublisher, Publisher
from kafka_retry.observe.logs import log
from kafka_retry.observe.metrics import NOT_SCHEDULED
from kafka_retry.settings import Settings
from kafka_retry.wire.codec import encode
from kafka_retry.wire.entries import put_cancel
from kafka_retry.wire.headers import DUE_AT, write_time
from kafka_retry.wire.records import Write, history_write, key_note, writes_for

# The broker counts milliseconds, so what must be told apart by its clock is this far apart.
_TICK = 0.003


class Sender:
    """Wherever a method takes `began`, the publish timeout counts from that monotonic time."""

    publisher: Publisher

    def __init__(self, settings: Settings, handlers: Mapping[str, Handler]) -> None:
        self._handlers = handlers
        self.clock, self._is_attached = REAL, False
        self._stored_unique_at = 0.0
        self.live = LiveSettings(settings, handlers)
        self._use(settings)

    def configure(self, settings: Settings) -> None:
        self.live.configure(settings)
        self.publisher.close()
        self._use(settings)

    @contextmanager
    def attached(self, publisher: Publisher, clock: Clock) -> Iterator[None]:
        """Meanwhile it uses these, and live settings come only from whoever attached them."""
        before = self.publisher, self.clock, self._is_attached
        self.publisher, self.clock, self._is_attached = publisher, clock, True
        try:
            with self.live.unfollowed():
                yield
        finally:
            self.publisher, self.clock, self._is_attached = before
            self._stored_unique_at = 0.0

    def close(self) -> None:
        self.live.close()
        self.publisher.close()

    def send(
        self, events: Sequence[Event], began: float | None = None, earlier: Sequence[Event] = ()
    ) -> None:
        """Return once the tasks are stored, and the history of their `earlier` attempts."""
        try:
            awaited, history = self._writes(events)
            self.deliver(awaited + self.history(earlier), history, began)
            if (handler := self._handlers.get(events[-1]["handler"])) and handler.unique:
                self._stored_unique_at = self.clock.now()
        except Exception as error:
            ids = [event["task_id"] for event in events]
            raise self.refusal(events[0]["handler"], why_not_stored(error), ids) from None

    def rows(self, events: Sequence[Event]) -> list[dict[str, Any]]:
        """The same, for the outbox in a caller's own transaction."""
        awaited, history = self._writes(events)
        return outbox_rows(self.settings, awaited + history, self.clock.now())

    def deliver(
        self,
        awaited: list[Write],
        later: list[Write],
        began: float | None,
        detour: bool = False,
        in_outbox: list[Write] | None = None,
        may_detour: bool = True,
    ) -> bool:
        """Store writes in Kafka, or else or with `detour` in the outbox. True for the outbox."""

        def publish() -> bool:
            self.publisher.publish(awaited, self.deadline(began))
            self.publisher.publish_later(later)
            return True

        self.live.start()
        if not detour and self._ask_kafka(publish, may_detour):
            return False
        assert self.fallback
        try:
            self.fallback.keep(in_outbox or awaited + later, self.clock.now())
        except Unavailable as error:
            raise Unavailable(f"Kafka is down, and so is the outbox: {error}") from None
        return True

    def partitions(self, topic: str, began: float | None, may_detour: bool) -> int:
        """For the outbox the answer is 1, since every topic has a first partition."""
        count = partial(self.publisher.partitions, topic, self.deadline(began))
        return self._ask_kafka(count, may_detour) or 1

    def cancel(self, handler: str, key: str, began: float | None = None) -> None:
        """Cancel the tasks with this key that are stored so far."""
        marker = partial(put_cancel, self.settings, handler, key, "", host())
        # From the outbox it reaches Kafka late, so there it says itself how far it goes.
        self.deliver([marker()], [], began, in_outbox=[marker(self.clock.now())])
        self.clock.sleep(_TICK)

    def pause_before_unique_call(self) -> float:
        """So that the broker's clock shows the last task that we stored as older than the call."""
        return min(max(self._stored_unique_at + _TICK - self.clock.now(), 0), _TICK)

    def note_success(self, handler: str, key: str, since: float, began: float | None) -> None:
        """A direct call that began at `since` has done what older tasks with its key would do."""
        note = key_note(handler, key, SUCCEEDED, since, self.clock.now())
        self.deliver([Write(self.settings.topics.inbox, self.encode(note), None, {})], [], began)

    def note(self, events: Sequence[Event]) -> None:
        """History alone, without waiting: the call has succeeded, and must not fail for this."""
        with suppress(Exception):
            self.publisher.publish_later(self.history(events))

    def encode(self, event: Event) -> bytes:
        return encode(event, self.settings.keyring)

    def check_secrets(self, handler: str) -> None:
        """For a handler or a task that has any. The testing helper stores nothing."""
        if not self._is_attached:
            self.settings.check_may_store_secrets(f"the handler {handler!r}")

    def history(self, events: Sequence[Event]) -> list[Write]:
        return [history_write(event, self.settings) for event in events]

    def is_switched_off(self, handler: str) -> bool:
        switch = self.live.control.overrides(handler).get("enabled", "on")
        return not self.settings.enabled or switch in ("off", "false")

    def deadline(self, began: float | None) -> float:
        return (began or time.monotonic()) + self.settings.publish_timeout

    def refusal(self, handler: str, why: str, task_ids: Sequence[str] = ()) -> NotScheduled:
        NOT_SCHEDULED.labels(self.settings.namespace, handler).inc(len(task_ids) or 1)
        return NotScheduled(f"{handler} is not scheduled: {why}", task_ids)

    def _ask_kafka[T](self, request: Callable[[], T], may_detour: bool) -> T | None:
        """None if Kafka is down and the outbox can stand in."""
        fallback = self.fallback if may_detour else None
        if fallback and fallback.kafka_is_down(self.publisher):
            return None
        try:
            return request()
        except Unavailable as error:
            if not fallback:
                raise Unavailable(f"Kafka did not confirm the write to {error}") from None
            fallback.kafka_failed(error)
            return None

    def _use(self, settings: Settings) -> None:
        self.settings, self.has_registry = settings, bool(settings.schema_registry)
        self.publisher = KafkaPublisher(settings)
        self.fallback = Fallback(settings, settings.outbox_url) if settings.outbox_url else None

    def _writes(self, events: Sequence[Event]) -> tuple[list[Write], list[Write]]:
        """Those to wait for, and the history that a worker will write again."""
        topics, now = self.settings.topics, self.clock.now()
        awaited: list[Write] = []
        history: list[Write] = []
        for event in events:
            if event["secrets"]:
                self.check_secrets(event["handler"])
            event["actor"] = CALLER
            task, record = writes_for(event, self.settings, now)
            handler = self._handlers.get(event["handler"])
            is_unique = handler and handler.unique and event["key"]
            if event["kind"] == DEAD:  # which never reaches a worker
                awaited += task, record
                if is_unique:
                    note = key_note(event["handler"], event["key"], DEAD, now, now)
                    awaited.append(Write(topics.inbox, self.encode(note)))
                continue
            if is_unique and task.headers:
                # So that a worker merges it at once, if another task is open.
                task.topic, task.headers[DUE_AT] = topics.inbox, write_time(now)
            awaited.append(task)
            history.append(record)
        return awaited, history


def why_not_stored(error: Exception) -> str:
    """For `NotScheduled`, which is all that a caller gets even when the fault is in our code."""
    if isinstance(error, Unavailable | Unstorable | ConfigError):
        return str(error)
    log.error("storing a task failed:\n%s", "".join(traceback.format_tb(error.__traceback__)))
    return f"storing it raised {type(error).__name__}"  # whose text may quote a secret


async def off_loop[T](store: Callable[..., T], *args: object) -> T:
    """Run `store(*args, began)` on a thread. It finishes even if the caller is cancelled."""
    began = time.monotonic()
    try:
        stored = _threads.get().submit(store, *args, began)
    except RuntimeError:  # the interpreter is exiting, and starts no more work on threads
        return store(*args, began)
    return await asyncio.shield(asyncio.wrap_future(stored))


# Not the loop's own pool, which a Kafka outage would fill.
_threads = PerProcess(partial(ThreadPoolExecutor, 32, "kafka-retry-send"))
