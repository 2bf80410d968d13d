"""Copies the history topic into the database. It commits only what the database has."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from math import inf
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.core.event import Event
from kafka_retry.db.apply import apply_batch
from kafka_retry.db.database import connect, migrate, transaction
from kafka_retry.db.projection import Projection
from kafka_retry.db.prune import prune_some
from kafka_retry.db.stats import prune_stats
from kafka_retry.kafka import clients, cluster, control, topics
from kafka_retry.kafka.history_gaps import Gaps
from kafka_retry.kafka.registry import unframer
from kafka_retry.observe.logs import Throttled, log
from kafka_retry.observe.metrics import ERRORS, SINK_EVENTS, SINK_LAG
from kafka_retry.settings import Settings
from kafka_retry.wire.codec import Undecodable, UnknownSchema, Unresolved, decode
from kafka_retry.wire.headers import AGAIN, headers_in

Ends = dict[int, int]  # the offset that follows a batch, by partition

_BATCH_EVENTS = 10_000
_BATCH_BYTES = 16 * 1024 * 1024
_BATCH_WAIT = 0.25
_RETRY_PAUSE = 1.0
_LAG_INTERVAL = 2.0
_PRUNE_INTERVAL = 60.0


class Sink:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._engine = connect(settings.database_url)
        self._unframe = unframer(settings)
        self._projection = Projection(settings, self._engine)
        self._migrated = False
        self._stopping = threading.Event()
        self._finish_by = 0.0
        self._joined = False
        self._uncommitted: Ends = {}
        self._gaps = Gaps(settings)
        self._measure_at = self._prune_at = 0.0
        self._log = Throttled()

    def prepare(self) -> None:
        """Create or upgrade the tables. `run` does this too, but waits if the database is down."""
        if not self._migrated:
            migrate(self._engine)
            self._migrated = True
            log.info("the database is ready")

    def run(self) -> None:
        settings = self._settings
        _ = settings.keyring.ids  # which fetches them, or says why not
        with cluster.connect(settings, "sinks") as kafka:
            topics.create_missing(kafka.admin, settings, needed=settings.topics.history)
            changes, offset = control.read_changes(kafka)
        self._projection.hear(changes)
        tuning = {
            "enable.partition.eof": True,  # which carries the commit past transaction markers
            "topic.metadata.refresh.interval.ms": 10_000,
            "queued.min.messages": 20_000,
        }
        with (
            closing(control.Follower(settings, "sinks", self._projection.hear, offset)),
            closing(clients.consumer(settings, "sinks", tuning)) as consumer,
            ThreadPoolExecutor(1, "kafka-retry-database") as writer,
        ):
            consumer.subscribe([settings.topics.history], on_assign=self._on_assign)
            try:
                self._copy(consumer, writer)
            finally:
                self._stopping.set()
        self._engine.dispose()

    def _copy(self, consumer: Consumer, writer: ThreadPoolExecutor) -> None:
        """One batch is read while the one before it is being written."""
        written = writer.submit(self._store, [], [], {})
        while not self._finished(consumer):
            batch = self._gather(consumer)
            if not self._commit(consumer, written):
                return
            written = writer.submit(self._store, *batch)
        self._commit(consumer, written)

    def _finished(self, consumer: Consumer) -> bool:
        now = time.monotonic()
        if self._stopping.is_set():
            return now >= self._finish_by or self._measure_lag(consumer) == 0
        if now >= self._measure_at:
            self._measure_lag(consumer)
        return False

    def stop(self, catch_up: float = 0.0) -> None:
        """End `run`, once the history written so far is stored or `catch_up` seconds are over."""
        self._finish_by = time.monotonic() + catch_up
        self._stopping.set()

    def _on_assign(self, _: Consumer, assigned: list[TopicPartition]) -> None:
        log.info("writing history from %d partitions", len(assigned))
        self._joined = True
        self._uncommitted.clear()
        self._gaps.forget()

    def _gather(self, consumer: Consumer) -> tuple[list[Event], list[Event], Ends]:
        events: list[Event] = []
        again: list[Event] = []  # those with that header
        ends: dict[Any, Any] = {}
        size, deadline = 0, time.monotonic() + _BATCH_WAIT
        while len(events) < _BATCH_EVENTS and size < _BATCH_BYTES and time.monotonic() < deadline:
            message: Any
            for message in consumer.consume(1000, 0) or consumer.consume(16, 0.05):
                if not (error := message.error()):
                    self._gaps.reached(consumer, message.partition(), message.offset(), 1)
                    ends[message.partition()] = message.offset() + 1
                    size += len(message)
                    try:
                        (again if AGAIN in headers_in(message) else events).append(
                            self._decode(message.value())
                        )
                    except Undecodable as why:
                        self._skip(why)
                elif error.code() == KafkaError._PARTITION_EOF:
                    self._gaps.reached(consumer, message.partition(), message.offset(), 0)
                    ends[message.partition()] = message.offset()
                elif clients.stops_consumer(error):
                    raise Unavailable(f"the sink cannot read history: {error.str()}")
                else:
                    self._log.warning("Kafka: %s", error.str())
        return events, again, ends

    def _decode(self, value: bytes | None) -> Event:
        keyring = self._settings.keyring
        while True:
            try:
                event = decode(value, keyring, self._unframe)
                if "sealed" in event and not keyring.has_keys:
                    raise ConfigError("history is encrypted, so the sink needs encryption_keys")
                return event
            except Unresolved as error:
                if self._stopping.wait(_RETRY_PAUSE):
                    raise Unavailable(str(error)) from None

    def _skip(self, why: Undecodable) -> None:
        if isinstance(why, UnknownSchema):
            raise Unavailable(f"history needs a newer kafka-retry sink: {why}")
        self._log.warning("a history record is not an event, and is skipped: %s", why)
        ERRORS.labels(self._settings.namespace, "history_refused").inc()

    def _store(self, events: list[Event], again: list[Event], ends: Ends) -> Ends | None:
        """None if told to stop while the database was down."""
        namespace = self._settings.namespace
        while True:
            try:
                self.prepare()
                prunes = bool(self._settings.history_retention)
                self._projection.catch_up()
                new, repeated = self._projection.of(events), self._projection.of(again)
                refused = apply_batch(self._engine, namespace, new, repeated, prunes)
                break
            except Unavailable as error:
                self._log.warning("history is delayed: %s", error)
                if self._stopping.wait(_RETRY_PAUSE):
                    return None
        ERRORS.labels(namespace, "history_refused").inc(refused)
        SINK_EVENTS.labels(namespace).inc(len(events) + len(again) - refused)
        with suppress(Unavailable):
            self._prune()
        return ends

    def _prune(self) -> None:
        """One small batch between writes, and soon another if that was not all."""
        retention, namespace = self._settings.history_retention, self._settings.namespace
        if time.monotonic() < self._prune_at:
            return
        if not (retention and prune_some(self._engine, namespace, time.time() - retention)):
            self._prune_at = time.monotonic() + min(retention or inf, _PRUNE_INTERVAL)
            with transaction(self._engine) as connection:
                prune_stats(connection, namespace, time.time())

    def _commit(self, consumer: Consumer, written: Future[Ends | None]) -> bool:
        while not wait([written], _LAG_INTERVAL).done:
            self._measure_lag(consumer)
        if (ends := written.result()) is None:
            return False
        self._uncommitted |= ends
        if self._uncommitted:
            topic = self._settings.topics.history
            offsets = [
                TopicPartition(topic, number, end, self._gaps.note(number))
                for number, end in self._uncommitted.items()
            ]
            with suppress(KafkaException):
                consumer.commit(offsets=offsets, asynchronous=False)
                self._uncommitted.clear()
        return True

    def _measure_lag(self, consumer: Consumer) -> int | None:
        self._measure_at = time.monotonic() + _LAG_INTERVAL
        if not self._joined:
            return None
        try:
            assigned = consumer.assignment()
            lag = 0
            for commit in consumer.committed(assigned, _LAG_INTERVAL) if assigned else ():
                low, high = consumer.get_watermark_offsets(commit, _LAG_INTERVAL)
                lag += max(high - max(commit.offset, low), 0)
        except KafkaException:
            return None
        SINK_LAG.labels(self._settings.namespace).set(lag)
        return lag
