"""Changes to dead letters, in Kafka transactions under the namespace's one transactional id."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from math import inf

from confluent_kafka import KafkaError, KafkaException, Producer

from kafka_retry.core.errors import Unavailable
from kafka_retry.kafka import clients
from kafka_retry.kafka.channel import produce
from kafka_retry.kafka.clients import REQUEST_TIMEOUT
from kafka_retry.kafka.dead_letters import DeadLetter
from kafka_retry.settings import Settings
from kafka_retry.wire.records import Write

# A killed replay hides later records in the partitions it wrote to, for about this long.
_TIMEOUT = 10.0
_MOST_LETTERS = 5000
_MOST_BYTES = 16 * 1024 * 1024
_PACED_PART = 0.2  # seconds' worth
_FENCED = KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH


def for_each(
    settings: Settings,
    read: Callable[[], Iterable[DeadLetter]],
    writes_of: Callable[[DeadLetter], Iterable[Write]],
    rate: float = inf,
) -> Iterator[int]:
    """Remove each letter and make its writes, both or neither. Yields how many each step did."""
    with clients.admin(settings):
        pass  # which names the cause if Kafka cannot be reached
    tuning = {
        "transactional.id": settings.group("replay"),
        "transaction.timeout.ms": round(_TIMEOUT * 1000),
        "linger.ms": 20,
    }
    producer = clients.producer(settings, tuning)
    try:
        # Before reading: this ends any other replay, so what we read stays ours.
        producer.init_transactions(3 * REQUEST_TIMEOUT)
        next_at = 0.0
        for part in _parts(read(), max(min(rate * _PACED_PART, _MOST_LETTERS), 1)):
            writes = [write for letter in part for write in (*writes_of(letter), letter.removal)]
            time.sleep(max(next_at - time.monotonic(), 0))
            next_at = time.monotonic() + len(part) / rate
            _commit(producer, writes)
            yield len(part)
    except KafkaException as error:
        if error.args[0].code() in _FENCED or "fenced" in error.args[0].str().lower():
            raise Unavailable("another replay of this namespace has taken over") from None
        raise Unavailable(f"the transaction failed: {clients.describe(error)}") from None


def _parts(letters: Iterable[DeadLetter], most: float) -> Iterator[list[DeadLetter]]:
    part: list[DeadLetter] = []
    size = 0
    for letter in letters:
        part.append(letter)
        size += letter.size
        if len(part) >= most or size >= _MOST_BYTES:
            yield part
            part, size = [], 0
    if part:
        yield part


def _commit(producer: Producer, writes: list[Write]) -> None:
    producer.begin_transaction()
    try:
        for write in writes:
            produce(producer, write)
        producer.commit_transaction(2 * _TIMEOUT)
    except BaseException:
        with suppress(KafkaException):
            producer.abort_transaction(REQUEST_TIMEOUT)
        raise
