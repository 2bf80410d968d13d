"""Kafka transactions under a namespace's one transactional id, so that no two overlap."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Protocol

from confluent_kafka import KafkaError, KafkaException

from kafka_retry.core.errors import Unavailable
from kafka_retry.kafka import clients
from kafka_retry.kafka.channel import produce
from kafka_retry.kafka.clients import REQUEST_TIMEOUT
from kafka_retry.settings import Settings
from kafka_retry.wire.records import Write

# A killed replay hides later records in the partitions it wrote to, for about this long.
_TIMEOUT = 10.0
_FENCED = KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH


class TakenOver(Unavailable):
    """Somebody else has taken the transactional id since."""


class Transactor(Protocol):
    def commit(self, writes: Sequence[Write]) -> None:
        """All of them or none."""


class KafkaTransactor:
    def __init__(self, settings: Settings, make_replay_topic: Callable[[], None]) -> None:
        self._replay_topic, self._make_it = settings.topics.replay, cache(make_replay_topic)
        tuning = {
            "transactional.id": settings.group("replay"),
            "transaction.timeout.ms": round(_TIMEOUT * 1000),
            "linger.ms": 20,
        }
        self._producer = clients.producer(settings, tuning)
        with _explained():
            self._producer.init_transactions(3 * REQUEST_TIMEOUT)

    def commit(self, writes: Sequence[Write]) -> None:
        with _explained():
            if any(write.topic == self._replay_topic for write in writes):
                self._make_it()
            self._producer.begin_transaction()
            try:
                for write in writes:
                    produce(self._producer, write)
                self._producer.commit_transaction(2 * _TIMEOUT)
            except BaseException:
                with suppress(KafkaException):
                    self._producer.abort_transaction(REQUEST_TIMEOUT)
                raise


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        if error.args[0].code() in _FENCED or "fenced" in error.args[0].str().lower():
            raise TakenOver("other orders for this namespace keep taking over") from None
        raise Unavailable(f"the transaction failed: {clients.describe(error)}") from None
