"""Acknowledged writes from a caller's process: safe from threads, after `fork`, and at exit."""

import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Protocol

from confluent_kafka import KafkaError, KafkaException, Producer

from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.forks import PerProcess, before_forks, may_start_threads
from kafka_retry.kafka import clients, topics
from kafka_retry.kafka.channel import Channel, is_fatal, time_left
from kafka_retry.settings import Settings
from kafka_retry.wire.records import Write, without_diagnostics

_WAIT_BEFORE_FORK = 0.5


class Publisher(Protocol):
    def publish(self, writes: Sequence[Write], deadline: float) -> None:
        """Return once all are acknowledged. Raise `Unavailable` by the monotonic `deadline`."""

    def publish_later(self, writes: Sequence[Write], promptly: bool = False) -> None:
        """Send without waiting, for records whose loss something else makes up for."""

    def partitions(self, topic: str, deadline: float) -> int: ...

    def close(self) -> None: ...


def publish_all(publisher: Publisher, writes: Iterable[Write]) -> None:
    """For an operator's bulk work: any number of writes, a part at a time."""
    pending = iter(writes)
    while part := list(islice(pending, 1000)):
        publisher.publish(part, time.monotonic() + 3 * clients.REQUEST_TIMEOUT)


class _Connection:
    """Two producers: one sends at once, and one gathers bulk and what nobody waits for."""

    def __init__(self, settings: Settings, creates_topics: bool) -> None:
        self._settings, self._creates_topics = settings, creates_topics
        self._trouble = clients.Trouble()
        tuning = {
            "message.timeout.ms": round(settings.publish_timeout * 1000),
            "error_cb": self._trouble,
        }
        # With one request at a time, each carries all that has queued behind the last.
        at_once = {"linger.ms": 0, "sticky.partitioning.linger.ms": 200, "max.in.flight": 1}
        producers = clients.producers(settings, tuning | at_once, tuning | {"linger.ms": 25})
        self.prompt, self.bulk = map(Channel, producers)
        self.known_topics: dict[str, int] = {}  # with their numbers of partitions
        before_forks(self._finish_connecting)

    def publish(self, writes: Sequence[Write], deadline: float) -> KafkaError | None:
        channel = self.prompt if len(writes) <= 2 else self.bulk
        for write in writes:
            if write.topic not in self.known_topics:
                self.find(channel.producer, write.topic, deadline)
        return channel.send(writes, deadline)

    def explain(self, error: object) -> str:
        with suppress(KafkaException):
            self.prompt.poll_now()  # brings in any connection error
            self.bulk.poll_now()
        return self._trouble.explain(error)

    def flush(self) -> None:
        for channel in self.prompt, self.bulk:
            with suppress(KafkaException):
                channel.flush(self._settings.publish_timeout)

    def _finish_connecting(self) -> None:
        """A child that is forked while a producer's thread looks up an address inherits the C
        resolver's lock, and can then never connect to anything."""
        with suppress(KafkaException):
            self.bulk.producer.flush(_WAIT_BEFORE_FORK)

    def find(self, producer: Producer, topic: str, deadline: float) -> None:
        """Left to itself, the producer takes 30 s to report a missing topic."""
        plans = topics.in_use(self._settings, topic)
        ours = any(topic == planned.name for planned in plans)
        while error := (
            found := producer.list_topics(topic, time_left(deadline)).topics[topic]
        ).error:
            if ours and self._creates_topics and error.code() in clients.MISSING_TOPIC:
                with clients.admin(self._settings, time_left(deadline)) as admin:
                    topics.create_missing(admin, self._settings, time_left(deadline), plans=plans)
            elif error.code() != KafkaError.LEADER_NOT_AVAILABLE:
                raise KafkaException(error)
            time.sleep(0.01)
        self.known_topics[topic] = len(found.partitions)


class KafkaPublisher:
    """Connects on first use."""

    def __init__(self, settings: Settings, creates_topics: bool = True) -> None:
        self._settings = settings
        self._connection = PerProcess(
            partial(_Connection, settings, creates_topics), _Connection.flush
        )

    def publish(self, writes: Sequence[Write], deadline: float) -> None:
        connection = self._connect()
        try:
            error = connection.publish(writes, deadline)
            if error and error.code() == KafkaError.MSG_SIZE_TOO_LARGE and len(writes) == 1:
                error = connection.publish([without_diagnostics(writes[0])], deadline)
            if error:
                raise KafkaException(error)
        except (KafkaException, TimeoutError) as failure:
            raise self._failed(connection, writes[0].topic, failure) from None

    def publish_later(self, writes: Sequence[Write], promptly: bool = False) -> None:
        connection = self._connect()
        channel = connection.prompt if promptly else connection.bulk
        try:
            channel.send_unconfirmed(writes)
            # No hook may be left to flush: at exit, or in a server that is about to fork from C.
            if not (threading.main_thread().is_alive() and may_start_threads()):
                channel.flush(self._settings.publish_timeout)
        except KafkaException as failure:
            if is_fatal(failure):
                self._connection.forget()

    def partitions(self, topic: str, deadline: float) -> int:
        connection = self._connect()
        try:
            while not (count := connection.known_topics.get(topic)):
                connection.find(connection.prompt.producer, topic, deadline)
        except (KafkaException, TimeoutError) as failure:
            raise self._failed(connection, topic, failure) from None
        return count

    def close(self) -> None:
        self._connection.close()

    def _failed(self, connection: _Connection, topic: str, failure: Exception) -> Unavailable:
        connection.known_topics.clear()  # one may have been deleted
        if is_fatal(failure):
            self._connection.forget()
        where = f"{topic} at {self._settings.bootstrap_servers}"
        return Unavailable(f"{where}: {connection.explain(failure)}")

    def _connect(self) -> _Connection:
        try:
            return self._connection.get()
        except ConfigError as error:
            raise Unavailable(str(error)) from None
