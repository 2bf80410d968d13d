"""Listing and replaying dead letters, from Kafka alone."""

import getpass
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer

from kafka_retry.core.decide import bury, revive
from kafka_retry.core.errors import Unavailable
from kafka_retry.core.event import Event
from kafka_retry.kafka import clients
from kafka_retry.kafka.channel import produce
from kafka_retry.kafka.clients import REQUEST_TIMEOUT
from kafka_retry.kafka.reader import TopicReader
from kafka_retry.operate.filters import Filter
from kafka_retry.settings import Settings
from kafka_retry.wire.codec import Undecodable, decode
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write, wrap_junk, writes_for

# A killed replay hides later records in the partitions it wrote to, for about this long.
_TRANSACTION_TIMEOUT = 10.0
_TRANSACTION_LETTERS = 5000
_TRANSACTION_BYTES = 16 * 1024 * 1024
_FENCED = KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH


class DeadLetter(NamedTuple):
    event: Event
    partition: int
    key: bytes
    size: int


def dead_letters(settings: Settings, wanted: Filter) -> Iterator[DeadLetter]:
    """Those that match, of the ones that were there when this began."""
    with (
        clients.admin(settings) as admin,
        TopicReader(admin, settings, settings.topics.dlt, "operators") as reader,
    ):
        letters = (letter for number in reader.ends for letter in _living(reader, number))
        yield from islice((dead for dead in letters if wanted.matches(dead.event)), wanted.limit)


def replay(settings: Settings, wanted: Filter, actor: str | None = None) -> Iterator[int]:
    """Send dead letters to the workers again, each once. Yields how many each step sent."""
    actor = actor or f"{getpass.getuser()}@{socket.gethostname()}"
    tuning = {
        "transactional.id": settings.group("replay"),
        "transaction.timeout.ms": round(_TRANSACTION_TIMEOUT * 1000),
        "linger.ms": 20,
    }
    with clients.admin(settings) as admin:
        admin.list_topics(timeout=REQUEST_TIMEOUT)  # which names the cause if Kafka is unreachable
    producer = clients.producer(settings, tuning)
    try:
        # Before reading: this ends any other replay, so what we read stays ours.
        producer.init_transactions(3 * REQUEST_TIMEOUT)
        for part in _parts(dead_letters(settings, wanted)):
            _resend(producer, settings, part, actor)
            yield len(part)
    except KafkaException as error:
        if error.args[0].code() in _FENCED or "fenced" in error.args[0].str().lower():
            raise Unavailable("another replay of this namespace has taken over") from None
        raise Unavailable(f"the replay failed: {clients.describe(error)}") from None


def _living(reader: TopicReader, partition: int) -> Iterator[DeadLetter]:
    """Compaction is lazy, so a first pass finds which records have no later one with their key."""
    offsets: dict[bytes | None, Any] = {}
    for message in reader.read(partition):
        if message.value() is None:
            offsets.pop(message.key(), None)
        else:
            offsets[message.key()] = message.offset()
    for message in reader.read(partition, min(offsets.values())) if offsets else ():
        if offsets.get(key := message.key()) == message.offset() and key is not None:
            value = message.value()
            try:
                event = decode(value)
            except Undecodable as error:  # from a later version, which can still run it
                record = Write("", value, None, dict(message.headers() or ()))  # type: ignore[arg-type]
                origin = f"{message.topic()}/{partition}/{message.offset()}"
                at = message.timestamp()[1] / 1000
                event = bury(wrap_junk(record, origin, at), str(error), new_id(), at)
            yield DeadLetter(event, partition, key, len(message))


def _parts(letters: Iterable[DeadLetter]) -> Iterator[list[DeadLetter]]:
    part: list[DeadLetter] = []
    size = 0
    for letter in letters:
        part.append(letter)
        size += letter.size
        if len(part) >= _TRANSACTION_LETTERS or size >= _TRANSACTION_BYTES:
            yield part
            part, size = [], 0
    if part:
        yield part


def _resend(producer: Producer, settings: Settings, part: list[DeadLetter], actor: str) -> None:
    """The resend and its tombstone happen together or not at all."""
    topics, now = settings.topics, time.time()
    producer.begin_transaction()
    try:
        for letter in part:
            for write in writes_for(revive(letter.event, actor, new_id(), now), topics, now):
                produce(producer, write)
            producer.produce(topics.dlt, None, letter.key, letter.partition)
        producer.commit_transaction(2 * _TRANSACTION_TIMEOUT)
    except BaseException:
        with suppress(KafkaException):
            producer.abort_transaction(REQUEST_TIMEOUT)
        raise
