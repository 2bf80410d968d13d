"""The broker's clock, which stamps tasks and cancels, read from the time that it gives a write."""

import time
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException, Message

from kafka_retry.kafka import clients
from kafka_retry.kafka.channel import produce
from kafka_retry.kafka.clients import REQUEST_TIMEOUT
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import remove

_TRUSTED_FOR = 600.0

_readings: dict[str, tuple[float, float]] = {}  # by cluster: when it was read, and the skew


def read_skew(settings: Settings) -> float:
    """How far the broker's clock is ahead of ours. Raises `KafkaException`."""
    reports: list[tuple[KafkaError | None, Message]] = []
    producer = clients.producer(settings, {"linger.ms": 0})
    control = settings.topics.control
    if missing := producer.list_topics(control, REQUEST_TIMEOUT).topics[control].error:
        raise KafkaException(missing)
    for _ in range(2):  # the first also connects, which would blur the reading
        sent_at = time.time()
        produce(producer, remove(settings.topics, ("clock",)), lambda *r: reports.append(r))
        if producer.flush(REQUEST_TIMEOUT) or reports[-1][0]:
            raise KafkaException(reports[-1][0] if reports else "no acknowledgement")
    return reports[-1][1].timestamp()[1] / 1000 - (sent_at + time.time()) / 2


def broker_time(settings: Settings) -> float:
    """Our own clock stands in for someone who may not write to the control topic."""
    read_at, skew = _readings.get(settings.bootstrap_servers, (-_TRUSTED_FOR, 0.0))
    if time.monotonic() >= read_at + _TRUSTED_FOR:
        with suppress(KafkaException):
            skew = read_skew(settings)
        _readings[settings.bootstrap_servers] = time.monotonic(), skew
    return time.time() + skew
