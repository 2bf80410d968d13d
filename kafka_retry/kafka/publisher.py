"""Acknowledged writes from a caller's process: safe from threads, after `fork`, and at exit."""

import atexit
import ctypes
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol
from weakref import WeakSet

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.kafka import clients, topics
from kafka_retry.settings import Settings
from kafka_retry.wire.records import Write, without_diagnostics

_LONGEST_POLL = 0.2  # so that signals get through


class Publisher(Protocol):
    def publish(self, writes: Sequence[Write], deadline: float) -> None:
        """Return once all are acknowledged. Raise `Unavailable` by the monotonic `deadline`."""

    def publish_later(self, writes: Sequence[Write]) -> None:
        """Send without waiting, for records that someone else writes again."""

    def close(self) -> None: ...


class _Receipt:
    """The delivery callback of one group of writes."""

    def __init__(self, pending: int) -> None:
        self.pending = pending
        self.error: KafkaError | None = None

    def __call__(self, error: KafkaError | None, _: Message) -> None:
        self.pending -= 1
        self.error = self.error or error


class _Connection:
    """Two producers: one sends at once, and one gathers what nobody waits for.

    There is no background thread. Of the threads that wait, one polls for all.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.trouble = clients.Trouble()
        tuning = {"message.timeout.ms": round(settings.publish_timeout * 1000)}
        self.prompt = clients.producer(
            settings, tuning | {"linger.ms": 0, "error_cb": self.trouble}
        )
        self.lazy = clients.producer(settings, tuning | {"linger.ms": 50})
        self.known_topics: set[str] = set()
        self._turn = threading.Condition(threading.Lock())
        self._polling = False

    def publish(self, writes: Sequence[Write], deadline: float) -> KafkaError | None:
        receipt = _Receipt(len(writes))
        for write in writes:
            if write.topic not in self.known_topics:
                self._find(write.topic, deadline)
            while not _produce(self.prompt, write, receipt):
                self._poll(receipt, deadline)
        while receipt.pending and not receipt.error:
            self._poll(receipt, deadline)
        return receipt.error

    def _find(self, topic: str, deadline: float) -> None:
        """Left to itself, the producer takes 30 s to report a missing topic."""
        while error := self.prompt.list_topics(topic, _left(deadline)).topics[topic].error:
            if error.code() in clients.MISSING_TOPIC:
                with clients.admin(self._settings) as admin:
                    topics.create_missing(admin, self._settings, _left(deadline))
            elif error.code() != KafkaError.LEADER_NOT_AVAILABLE:
                raise KafkaException(error)
            time.sleep(0.01)
        self.known_topics.add(topic)

    def _poll(self, receipt: _Receipt, deadline: float) -> None:
        timeout = min(_left(deadline), _LONGEST_POLL)
        with self._turn:
            if not receipt.pending:
                return
            if self._polling:
                self._turn.wait(timeout)
                return
            self._polling = True
        try:
            self.prompt.poll(timeout)
        finally:
            with self._turn:
                self._polling = False
                self._turn.notify_all()

    def explain(self, error: object) -> str:
        with suppress(TimeoutError, KafkaException):
            self._poll(_Receipt(1), time.monotonic() + 0.001)  # brings in any connection error
        return self.trouble.explain(error)


class KafkaPublisher:
    """Connects on first use."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connection: _Connection | None = None
        self._lock = threading.Lock()
        _PUBLISHERS.add(self)

    def publish(self, writes: Sequence[Write], deadline: float) -> None:
        connection = self._connect()
        try:
            error = connection.publish(writes, deadline)
            if error and error.code() == KafkaError.MSG_SIZE_TOO_LARGE and len(writes) == 1:
                error = connection.publish([without_diagnostics(writes[0])], deadline)
            if error:
                raise KafkaException(error)
        except (KafkaException, TimeoutError) as failure:
            connection.known_topics.clear()  # one may have been deleted
            if is_fatal(failure):
                self._connection = None
            where = f"{writes[0].topic} at {self._settings.bootstrap_servers}"
            raise Unavailable(f"{where}: {connection.explain(failure)}") from None

    def publish_later(self, writes: Sequence[Write]) -> None:
        producer = self._connect().lazy
        try:
            producer.poll(0)
            for write in writes:
                _produce(producer, write, None)
            if not threading.main_thread().is_alive():  # at exit, maybe after our own hook
                producer.flush(self._settings.publish_timeout)
        except KafkaException as failure:
            if is_fatal(failure):
                self._connection = None

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(KafkaException):
                connection.lazy.flush(self._settings.publish_timeout)

    def _connect(self) -> _Connection:
        if connection := self._connection:
            return connection
        with self._lock:
            try:
                connection = self._connection = self._connection or _Connection(self._settings)
            except ConfigError as error:
                raise Unavailable(str(error)) from None
            return connection

    def _abandon(self) -> None:
        """A forked child has no producer threads, and destroying a producer waits for them."""
        if self._connection:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._connection))
        self._connection = None
        self._lock = threading.Lock()


def is_fatal(failure: Exception) -> bool:
    """Whether the producer that raised this is of no more use."""
    error = failure.args[0]
    return isinstance(error, KafkaError) and (error.fatal() or error.code() == KafkaError._FATAL)


def produce(producer: Producer, write: Write, on_delivery: Any = None) -> None:
    # By position, which is quicker. The -1 and the 0 leave partition and timestamp to the client.
    send: Any = producer.produce
    send(write.topic, write.value, write.key, -1, on_delivery, None, 0, write.headers)


def _produce(producer: Producer, write: Write, receipt: _Receipt | None) -> bool:
    """False if the producer's queue is full."""
    try:
        produce(producer, write, receipt)
    except BufferError:
        return False
    return True


def _left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError("no acknowledgement in time")
    return left


def _close_all() -> None:
    for publisher in list(_PUBLISHERS):
        publisher.close()


def _abandon_all() -> None:
    for publisher in _PUBLISHERS:
        publisher._abandon()


_PUBLISHERS: WeakSet[KafkaPublisher] = WeakSet()
atexit.register(_close_all)
os.register_at_fork(after_in_child=_abandon_all)
