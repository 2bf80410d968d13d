"""The thread that takes the engine's requests to the key table, so that nothing else waits."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from kafka_retry.core.control import DATABASE, Control
from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.core.holders import Answer, Request
from kafka_retry.db import database, keys
from kafka_retry.handlers.diagnostics import host
from kafka_retry.kafka.cluster import connect
from kafka_retry.kafka.control import read_control
from kafka_retry.observe.logs import Throttled
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import put
from kafka_retry.worker.engine.keys import KeyRequests

_RETRY_PAUSE = 0.5
_LAST_RELEASES = 2.0


class KeyTable:
    """One batch is under way at a time."""

    def __init__(self, settings: Settings, requests: KeyRequests, ring: Callable[[], None]) -> None:
        """`ring` wakes the loop."""
        self.engine = database.connect(settings.database_url)
        self._settings, self._requests, self._ring = settings, requests, ring
        self._id = ""
        self._failure: Exception | None = None
        self._batches: SimpleQueue[list[Request] | None] = SimpleQueue()
        self._answers: SimpleQueue[list[Answer] | None] = SimpleQueue()
        self._log = Throttled()
        self._thread = threading.Thread(target=self._serve, name="kafka-retry-keys", daemon=True)
        self._thread.start()

    def pump(self, on_answers: Callable[[list[Answer] | None, float], None], now: float) -> None:
        """For the loop. The answers are `None` if the database has failed."""
        if self._failure:
            raise self._failure
        if not self._answers.empty():
            on_answers(self._answers.get(), now)
        if batch := self._requests.next_batch(now):
            self._batches.put(batch)

    def check(self, control: Control) -> None:
        """Workers with different databases would each let a task with the same key through."""
        entry = control.all(DATABASE).get(())
        if self._id and entry and entry.value != self._id:
            raise ConfigError(
                f"the unique handlers of {self._settings.namespace} keep their keys in another "
                f"database, that of {entry.by}; give all workers the same database_url, or to "
                "move, stop them and run `kafka-retry topics claim`"
            )

    def close(self) -> None:
        self._batches.put(self._requests.last_releases() or None)
        self._batches.put(None)
        self._thread.join(_LAST_RELEASES)

    def _serve(self) -> None:
        try:
            self._apply([])  # so that a wrong database stops the worker as it starts
            while batch := self._batches.get():
                self._answers.put(self._apply(batch))
                self._ring()
        except Exception as error:
            self._failure = error
        self.engine.dispose()

    def _apply(self, batch: list[Request]) -> list[Answer] | None:
        try:
            self._prepare()
            namespace = self._settings.namespace
            return keys.apply(self.engine, namespace, batch, time.time()) if batch else []
        except Unavailable as error:
            self._log.warning("tasks of unique handlers are waiting: %s", error)
            time.sleep(_RETRY_PAUSE)
            return None

    def _prepare(self) -> None:
        if self._id:
            return
        database.migrate(self.engine)
        found = keys.database_id(self.engine)
        with connect(self._settings, "workers") as cluster:
            if not (control := read_control(cluster)).all(DATABASE):
                cluster.publish([put(self._settings.topics, (DATABASE,), found, host())])
        self._id = found
        self.check(control)
