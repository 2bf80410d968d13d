"""The thread that takes the engine's requests to the key table, so that nothing else waits."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, NamedTuple

from kafka_retry.core.control import DATABASE, Control
from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.db import blinding, database, keys, order
from kafka_retry.handlers.diagnostics import host
from kafka_retry.kafka.cluster import connect
from kafka_retry.kafka.control import read_control
from kafka_retry.observe.logs import Throttled
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import put
from kafka_retry.worker.engine.engine import Engine

_RETRY_PAUSE = 0.5
_LAST_RELEASES = 2.0
_TIME_TO_RENEW = 3.0  # for other workers, whose leases ran out while the database was down


class _Client(NamedTuple):
    """A part of the engine that asks. One batch of its requests is under way at a time."""

    next_batch: Callable[[float], list[Any]]
    apply: Callable[[list[Any]], list[Any]]
    take_in: Callable[[list[Any] | None, float], None]


class KeyTable:
    def __init__(self, settings: Settings, engine: Engine, ring: Callable[[], None]) -> None:
        """`ring` wakes the loop."""
        self.database = database.connect(settings.database_url)
        self._settings, self._engine, self._ring = settings, engine, ring
        self._unique = _Client(engine.keys.next_batch, self._apply_keys, engine.key_answers.take_in)
        self._order = _Client(engine.order.next_batch, self._apply_order, engine.order.take_in)
        self._id = ""
        self._failure: Exception | None = None
        self._trusts_expiry_from = 0.0
        self._batches: SimpleQueue[tuple[_Client, list[Any]] | None] = SimpleQueue()
        self._answers: SimpleQueue[tuple[_Client, list[Any] | None]] = SimpleQueue()
        self._log = Throttled()
        self._thread = threading.Thread(target=self._serve, name="kafka-retry-keys", daemon=True)
        self._thread.start()

    def pump(self, now: float) -> None:
        """For the loop. The engine is given `None` for its answers if the database has failed."""
        if self._failure:
            raise self._failure
        while not self._answers.empty():
            client, answers = self._answers.get()
            client.take_in(answers, now)
        for client in self._unique, self._order:
            if batch := client.next_batch(now):
                self._batches.put((client, batch))

    def check(self, control: Control) -> None:
        """Workers with different databases would each let a task with the same key through."""
        entry = control.all(DATABASE).get(())
        if self._id and entry and entry.value != self._id:
            raise ConfigError(
                f"the handlers of {self._settings.namespace} keep their keys in another "
                f"database, that of {entry.by}; give all workers the same database_url, or to "
                "move, stop them and run `kafka-retry topics claim`"
            )

    def close(self) -> None:
        self._batches.put((self._unique, self._engine.keys.last_releases()))
        self._batches.put(None)
        self._thread.join(_LAST_RELEASES)

    def _serve(self) -> None:
        try:
            self._apply(self._unique, [])  # so that a wrong database stops the worker as it starts
            while work := self._batches.get():
                self._answers.put((work[0], self._apply(*work)))
                self._ring()
        except Exception as error:
            self._failure = error
        self.database.dispose()

    def _apply(self, client: _Client, batch: list[Any]) -> list[Any] | None:
        try:
            self._prepare()
            return client.apply(batch) if batch else []
        except Unavailable as error:
            self._log.warning("tasks that need the key table are waiting: %s", error)
            time.sleep(_RETRY_PAUSE)
            self._trusts_expiry_from = time.monotonic() + _TIME_TO_RENEW
            return None

    def _apply_keys(self, batch: list[Any]) -> list[Any]:
        return keys.apply(self.database, self._settings.namespace, batch, time.time(), self._blind)

    def _apply_order(self, batch: list[Any]) -> list[Any]:
        now = time.time() + self._engine.intake.skew
        trusts_expiry = time.monotonic() >= self._trusts_expiry_from
        return order.apply(self.database, self._settings, batch, now, trusts_expiry)

    def _prepare(self) -> None:
        if self._id:
            return
        database.migrate(self.database)
        self._blind = blinding.blinder(self.database, self._settings)
        found = keys.database_id(self.database)
        with connect(self._settings, "workers") as cluster:
            if not (control := read_control(cluster)).all(DATABASE):
                cluster.publish([put(self._settings.topics, (DATABASE,), found, host())])
        self._id = found
        self.check(control)
