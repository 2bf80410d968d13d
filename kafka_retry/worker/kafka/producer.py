"""The worker's writes. Each is tried until the broker has it: giving up would lose a task."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from confluent_kafka import (
    TIMESTAMP_LOG_APPEND_TIME,
    KafkaError,
    KafkaException,
    Message,
    Producer,
)

from kafka_retry.core.errors import Unavailable
from kafka_retry.kafka import clients
from kafka_retry.kafka.channel import is_fatal, produce
from kafka_retry.observe.logs import Throttled, log
from kafka_retry.observe.metrics import ERRORS
from kafka_retry.settings import Settings
from kafka_retry.wire.records import Write, without_diagnostics
from kafka_retry.worker.engine.engine import Engine
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.kafka.committer import COMMIT_AFTER

_BACKOFF = 1.0
_FLUSH = 0.005  # long enough for the client's threads to notice
_TUNING = {
    "linger.ms": 40,  # which delays no task that is due later than that
    "sticky.partitioning.linger.ms": 40,  # one request for each tier, not one for each partition
    "message.timeout.ms": 0,  # through any outage
    "topic.metadata.propagation.max.ms": 2000,
    "topic.metadata.refresh.interval.ms": 10_000,
}


class WorkerProducer:
    def __init__(self, settings: Settings, engine: Engine, on_missing: Callable[[], None]) -> None:
        self._settings, self._engine, self._on_missing = settings, engine, on_missing
        self._producer = self._connect()
        self._refused: deque[tuple[float, Write, Job]] = deque()
        self._last_report: Message | None = None
        self._flush_at = COMMIT_AFTER
        self._errors = ERRORS.labels(settings.namespace, "write")
        self._log = Throttled()

    def announce(self, writes: list[Write]) -> None:
        """Write to one topic and wait for that, which also tells us the broker's clock."""
        errors: list[KafkaError | None] = []

        def report(error: KafkaError | None, message: Message) -> None:
            errors.append(error)
            self._learn_clock(message)

        self._producer.list_topics(topic := writes[0].topic, clients.REQUEST_TIMEOUT)
        for write in writes:
            produce(self._producer, write, report)
        self._producer.flush(clients.REQUEST_TIMEOUT)
        if errors != [None] * len(writes):
            why = clients.describe(next(filter(None, errors), "no acknowledgement in time"))
            raise Unavailable(f"cannot write to {topic}: {why}")

    def pump(self) -> None:
        """Send the engine's writes and whatever is due another try, and take in the reports."""
        unsent = self._engine.outbound.take()
        while self._refused and self._refused[0][0] <= time.monotonic():
            unsent.append(self._refused.popleft()[1:])
        self._send(unsent)
        try:
            if (ended := self._engine.outbound.attempts_ended) >= self._flush_at:
                self._flush_at = ended + COMMIT_AFTER  # lingering would now hold up the attempts
                self._producer.flush(_FLUSH)
            self._producer.poll(0)
        except KafkaException as error:
            if not is_fatal(error):
                raise
            self._reconnect(error)
        if self._last_report is not None:
            self._learn_clock(self._last_report)
            self._last_report = None

    def close(self) -> None:
        self._producer.purge(blocking=False)

    def _connect(self) -> Producer:
        self._in_flight: dict[int, tuple[Write, Job]] = {}
        return clients.producer(self._settings, _TUNING)

    def _reconnect(self, error: Exception) -> None:
        log.error("replacing the producer: %s", clients.describe(error))
        self._errors.inc()
        unconfirmed = list(self._in_flight.values())
        self.close()
        self._producer = self._connect()
        self._send(unconfirmed)

    def _send(self, unsent: Iterable[tuple[Write, Job]]) -> None:
        producer, in_flight, report = self._producer, self._in_flight, self._report
        for entry in unsent:
            try:
                produce(producer, entry[0], partial(report, id(entry)))
                in_flight[id(entry)] = entry
            except BufferError:
                self._refused.appendleft((0.0, *entry))
            except KafkaException as error:
                self._retry(*entry, error.args[0])

    def _report(self, ticket: int, error: KafkaError | None, message: Message) -> None:
        write, job = self._in_flight.pop(ticket)
        if error:
            self._retry(write, job, error)
        else:
            self._last_report = message
            self._engine.outbound.acknowledged(job)

    def _retry(self, write: Write, job: Job, error: KafkaError) -> None:
        self._log.warning("%s refused a write, which will be retried: %s", write.topic, error.str())
        self._errors.inc()
        if error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            write = without_diagnostics(write)
        elif error.code() in clients.MISSING_TOPIC:
            self._on_missing()
        self._refused.append((time.monotonic() + _BACKOFF, write, job))

    def _learn_clock(self, message: Message) -> None:
        kind, millis = message.timestamp()
        if kind == TIMESTAMP_LOG_APPEND_TIME and (latency := message.latency()) is not None:
            now = time.time()
            self._engine.intake.saw_append(millis / 1000, now - latency, now)
