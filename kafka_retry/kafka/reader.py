"""Reads ranges of partitions, outside any consumer group."""

import time
from collections.abc import Iterator

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, TopicPartition

from kafka_retry.core.errors import Unavailable
from kafka_retry.core.offsets import Name
from kafka_retry.kafka import clients
from kafka_retry.settings import Settings

# Longer than a killed replay's transaction can hide the records behind it.
_SILENCE = 45.0
_TUNING = {"enable.partition.eof": True, "fetch.wait.max.ms": 10}


class Readers:
    """One consumer for each read that is under way, kept for the next since connecting is slow."""

    def __init__(self, settings: Settings, role: str) -> None:
        self._settings, self._role = settings, role
        self._all: list[Consumer] = []
        self._idle: list[Consumer] = []

    def read(self, name: Name, start: int, end: int) -> Iterator[Message]:
        if start >= end:
            return
        consumer = self._idle.pop() if self._idle else self._connect()
        consumer.assign([TopicPartition(*name, start or OFFSET_BEGINNING)])
        try:
            while True:
                for message in _next_batch(consumer, name[0]):
                    error, offset = message.error(), message.offset() or 0
                    if error and error.code() != KafkaError._PARTITION_EOF:
                        group = self._settings.group(self._role)
                        raise Unavailable(f"cannot read {name[0]} as {group}: {error.str()}")
                    if offset >= end:
                        return
                    if not error:
                        yield message
        finally:
            if consumer in self._all:  # unless it was closed while this read was left unfinished
                consumer.unassign()
                self._idle.append(consumer)

    def close(self) -> None:
        while self._all:
            self._all.pop().close()

    def _connect(self) -> Consumer:
        self._all.append(consumer := clients.consumer(self._settings, self._role, _TUNING))
        return consumer


def _next_batch(consumer: Consumer, topic: str) -> list[Message]:
    deadline = time.monotonic() + _SILENCE
    while time.monotonic() < deadline:
        if batch := consumer.consume(2000, 0.005):
            return batch
    raise Unavailable(f"cannot read {topic}: Kafka sent nothing for {_SILENCE:.0f} s")
