"""An app's way out: it stores events, and says `NotScheduled` when it cannot."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

from kafka_retry.calling.live import LiveSettings
from kafka_retry.core.control import CANCEL
from kafka_retry.core.errors import NotScheduled, Unavailable
from kafka_retry.core.event import CALLER, DEAD, Event
from kafka_retry.handlers.diagnostics import host
from kafka_retry.handlers.handler import Handler
from kafka_retry.kafka.publisher import KafkaPublisher, Publisher
from kafka_retry.observe.metrics import NOT_SCHEDULED
from kafka_retry.settings import Settings
from kafka_retry.wire.codec import encode
from kafka_retry.wire.entries import put
from kafka_retry.wire.records import Write, history_write, writes_for


class Sender:
    """The testing helper swaps its publisher, its clock and its sleeps."""

    def __init__(self, settings: Settings, handlers: Mapping[str, Handler]) -> None:
        self.settings, self._handlers = settings, handlers
        self.live = LiveSettings(settings, handlers)
        self.publisher: Publisher = KafkaPublisher(settings)
        self.clock: Callable[[], float] = time.time
        self.sleep: Callable[[float], None] = time.sleep
        self.sleep_async: Callable[[float], Awaitable[None]] = asyncio.sleep

    def configure(self, settings: Settings) -> None:
        self.close()
        self.live = LiveSettings(settings, self._handlers)
        self.settings, self.publisher = settings, KafkaPublisher(settings)

    def close(self) -> None:
        self.live.close()
        self.publisher.close()

    def cancel(self, handler: str, key: str, reason: str, began: float | None = None) -> None:
        """Fence the tasks with this key that Kafka has stored so far."""
        fence = put(self.settings.topics, (CANCEL, handler, key), reason, host())
        self.publisher.publish([fence], (began or time.monotonic()) + self.settings.publish_timeout)
        self.sleep(
            0.002
        )  # the broker counts milliseconds, and the caller's next task must be later

    def send(
        self, events: Sequence[Event], began: float | None = None, earlier: Sequence[Event] = ()
    ) -> None:
        """Return once Kafka has the tasks, and the history of their `earlier` attempts.

        The timeout counts from the monotonic time `began`.
        """
        self.live.start()
        topics, now = self.settings.topics, self.clock()
        awaited: list[Write] = []
        history: list[Write] = []
        for event in events:
            event["actor"] = CALLER
            task, record = writes_for(event, topics, now)
            awaited.append(task)
            # A worker will write the history again, unless the task never reaches one.
            (awaited if event["kind"] == DEAD else history).append(record)
        awaited += self._history(earlier)
        deadline = (began or time.monotonic()) + self.settings.publish_timeout
        try:
            self.publisher.publish(awaited, deadline)
        except Unavailable as error:
            why = f"Kafka did not confirm the write to {error}"
            raise self.refusal(events[0]["handler"], why, [e["task_id"] for e in events]) from None
        self.publisher.publish_later(history)

    def note(self, events: Sequence[Event]) -> None:
        """History alone, without waiting: the call has succeeded, and must not fail for this."""
        with suppress(Unavailable):
            self.publisher.publish_later(self._history(events))

    def _history(self, events: Sequence[Event]) -> list[Write]:
        return [history_write(event, encode(event), self.settings.topics) for event in events]

    def refusal(self, handler: str, why: str, task_ids: Sequence[str] = ()) -> NotScheduled:
        NOT_SCHEDULED.labels(self.settings.namespace, handler).inc(len(task_ids) or 1)
        return NotScheduled(f"{handler} is not scheduled: {why}", task_ids)


async def off_loop(store: Callable[..., None], *args: object) -> None:
    """Run `store(*args, began)` on a thread. It finishes even if the caller is cancelled."""
    began = time.monotonic()
    try:
        stored = _threads().submit(store, *args, began)
    except RuntimeError:  # the interpreter is exiting, and starts no more work on threads
        store(*args, began)
    else:
        await asyncio.shield(asyncio.wrap_future(stored))


@cache
def _threads() -> ThreadPoolExecutor:
    """Not the loop's own pool, which a Kafka outage would fill."""
    return ThreadPoolExecutor(32, "kafka-retry-send")


os.register_at_fork(after_in_child=_threads.cache_clear)
