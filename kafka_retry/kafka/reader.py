"""Reads a topic from its start to its end as it stood, outside any consumer group."""

import time
from collections.abc import Iterator
from typing import Self

from confluent_kafka import (
    OFFSET_BEGINNING,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from kafka_retry.core.errors import Unavailable
from kafka_retry.kafka import clients
from kafka_retry.kafka.clients import REQUEST_TIMEOUT
from kafka_retry.settings import Settings

# Longer than a killed replay's transaction can hide the records behind it.
_SILENCE = 45.0


def find_offsets(
    admin: AdminClient, wanted: dict[TopicPartition, OffsetSpec]
) -> dict[tuple[str, int], int]:
    """Offsets by topic and partition; -1 where no record is as late as a timestamp."""
    deadline = time.monotonic() + REQUEST_TIMEOUT
    while wanted:
        answers = admin.list_offsets(
            wanted, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=REQUEST_TIMEOUT
        )
        try:
            return {(tp.topic, tp.partition): got.result().offset for tp, got in answers.items()}
        except KafkaException as error:
            # A leader that is new or moving has many ways to refuse, and all of them pass.
            if error.args[0].code() in clients.DENIED or time.monotonic() > deadline:
                raise
        time.sleep(0.02)
        admin.list_topics(timeout=REQUEST_TIMEOUT)  # it does not look for new leaders itself
    return {}


class TopicReader:
    def __init__(self, admin: AdminClient, settings: Settings, topic: str, group: str) -> None:
        found = admin.list_topics(topic, REQUEST_TIMEOUT).topics[topic]
        if found.error:
            raise Unavailable(f"cannot read {topic}: {found.error.str()}")
        latest = {TopicPartition(topic, number): OffsetSpec.latest() for number in found.partitions}
        self.ends = {
            number: end for (_, number), end in sorted(find_offsets(admin, latest).items())
        }
        self._topic, self._group = topic, settings.group(group)
        tuning = {"enable.partition.eof": True, "fetch.wait.max.ms": 10}
        self._consumer = clients.consumer(settings, group, tuning)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close()

    def read(self, partition: int, start: int = OFFSET_BEGINNING) -> Iterator[Message]:
        end = self.ends[partition]
        if not end:
            return
        self._consumer.assign([TopicPartition(self._topic, partition, start)])
        while True:
            for message in self._next_batch():
                error, offset = message.error(), message.offset() or 0
                if error and error.code() != KafkaError._PARTITION_EOF:
                    raise Unavailable(f"cannot read {self._topic} as {self._group}: {error.str()}")
                if offset >= end:
                    return
                if not error:
                    yield message

    def _next_batch(self) -> list[Message]:
        deadline = time.monotonic() + _SILENCE
        while time.monotonic() < deadline:
            if batch := self._consumer.consume(2000, 0.005):
                return batch
        raise Unavailable(f"cannot read {self._topic}: Kafka sent nothing for {_SILENCE:.0f} s")
