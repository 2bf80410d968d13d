"""A producer that many threads wait on, with no thread of its own to die in a fork or at exit."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, Message, Producer

from kafka_retry.bell import Bell
from kafka_retry.wire.records import Write

_LONGEST_POLL = 0.2  # so that signals get through
_UNPOLLED_REPORTS = 200


class _Receipt:
    """The deliveries that one thread waits for."""

    __slots__ = ("bell", "error", "pending")

    def __init__(self, pending: int) -> None:
        self.pending = pending
        self.error: KafkaError | None = None
        self.bell = Bell()

    def report(self, error: KafkaError | None, _: Message) -> None:
        self.pending -= 1
        if error or not self.pending:
            self.error, self.pending = self.error or error, 0
            self.bell.ring()


class Channel:
    """Of the threads that wait, one polls for all, and rings for another when it leaves."""

    def __init__(self, producer: Producer) -> None:
        self.producer = producer
        self._polling = threading.Lock()
        self._waiting: set[_Receipt] = set()

    def send(self, writes: Sequence[Write], deadline: float) -> KafkaError | None:
        """Wait for every acknowledgement, or the first error, until the monotonic `deadline`."""
        receipt = _Receipt(len(writes))
        report = receipt.report
        try:
            for write in writes:
                while not self._queue(write, report):
                    time.sleep(min(time_left(deadline), 0.005))
                    self.poll_now()
            while receipt.pending > 0:
                self._wait(receipt, min(time_left(deadline), _LONGEST_POLL))
        finally:
            self._hand_over()
        return receipt.error

    def send_unconfirmed(self, writes: Sequence[Write]) -> None:
        if len(self.producer) > _UNPOLLED_REPORTS:
            self.poll_now()
        for write in writes:
            self._queue(write, None)

    def poll_now(self) -> None:
        if self._polling.acquire(blocking=False):
            try:
                self.producer.poll(0)
            finally:
                self._polling.release()
                self._hand_over()

    def flush(self, timeout: float) -> None:
        with self._polling:
            self.producer.flush(timeout)

    def _queue(self, write: Write, on_delivery: Any) -> bool:
        """False if the producer's queue is full."""
        try:
            produce(self.producer, write, on_delivery)
        except BufferError:
            return False
        return True

    def _wait(self, receipt: _Receipt, timeout: float) -> None:
        if self._polling.acquire(blocking=False):
            try:
                if receipt.pending > 0:
                    self.producer.poll(timeout)
            finally:
                self._polling.release()
            return
        self._waiting.add(receipt)
        try:
            if self._polling.locked():
                receipt.bell.wait(timeout)
        finally:
            self._waiting.discard(receipt)

    def _hand_over(self) -> None:
        if self._waiting and not self._polling.locked():
            with suppress(KeyError):
                self._waiting.pop().bell.ring()


def produce(producer: Producer, write: Write, on_delivery: Any = None) -> None:
    # By position, which is quicker. The 0 leaves the timestamp to the client.
    send: Any = producer.produce
    send(write.topic, write.value, write.key, write.partition, on_delivery, None, 0, write.headers)


def is_fatal(failure: Exception) -> bool:
    """Whether the producer that raised this is of no more use."""
    error = failure.args[0]
    return isinstance(error, KafkaError) and (error.fatal() or error.code() == KafkaError._FATAL)


def time_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError("no acknowledgement in time")
    return left
