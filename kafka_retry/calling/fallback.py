"""The outbox as a place for what Kafka cannot take, and the knowledge that Kafka is down."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.forks import PerProcess
from kafka_retry.kafka.publisher import Publisher
from kafka_retry.observe.logs import log
from kafka_retry.settings import Settings
from kafka_retry.wire.headers import FIRST_APPENDED_AT, write_time
from kafka_retry.wire.records import Write
lazy from kafka_retry.db import database, outbox

_PROBE_INTERVAL = 2.0


def outbox_rows(settings: Settings, writes: Sequence[Write], now: float) -> list[dict[str, Any]]:
    """A task is dated now, not when it is relayed, so that a cancel in between covers it.

    Records that need no date have no headers.
    """
    date = {FIRST_APPENDED_AT: write_time(now)}
    dated = [replace(w, headers=w.headers | date) if w.headers is not None else w for w in writes]
    return outbox.rows_for(settings.namespace, dated)


class Fallback:
    def __init__(self, settings: Settings, url: str) -> None:
        self._settings = settings
        self._engine = PerProcess(partial(_open, url))
        self._writing = PerProcess(lambda: threading.Lock())
        self._down = False
        self._probe_at = 0.0

    def kafka_failed(self, error: Unavailable) -> None:
        if not self._down:
            log.warning("tasks go to the outbox until Kafka is back: %s", error)
        self._down, self._probe_at = True, time.monotonic() + _PROBE_INTERVAL

    def kafka_is_down(self, publisher: Publisher) -> bool:
        """It never waits: whether Kafka is back is found out on the side."""
        if self._down and time.monotonic() >= self._probe_at:
            self._probe_at = time.monotonic() + _PROBE_INTERVAL
            with suppress(RuntimeError):  # the interpreter is exiting
                threading.Thread(
                    target=self._probe, args=[publisher], name="kafka-retry-probe"
                ).start()
        return self._down

    def keep(self, writes: Sequence[Write], now: float) -> None:
        # One at a time: SQLite's own queue for writers sleeps and is not fair.
        with self._writing.get(), database.transaction(self.engine()) as connection:
            outbox.add(connection, outbox_rows(self._settings, writes, now))

    def engine(self) -> Any:
        return self._engine.get()

    def _probe(self, publisher: Publisher) -> None:
        with suppress(Exception):  # the next call to find Kafka down starts another
            publisher.partitions(self._settings.topics.inbox, time.monotonic() + _PROBE_INTERVAL)
            self._down = False


def _open(url: str) -> Any:
    try:
        database.migrate(engine := database.connect(url, "outbox_url"))
    except ConfigError as error:
        raise Unavailable(str(error)) from None
    return engine
