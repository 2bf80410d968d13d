"""The dead-letter topics of Spring Kafka and Kafka Connect, read as if they were ours.

They cannot be changed, so a compacted topic of ours remembers what has been dealt with.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.core.event import DEAD, MAX_KEY_LENGTH, new_task
from kafka_retry.kafka import clients, topics
from kafka_retry.kafka.cluster import Cluster, read_topic
from kafka_retry.kafka.dead_letters import DeadLetter
from kafka_retry.settings import Settings
from kafka_retry.wire.ids import derived_id
from kafka_retry.wire.records import Write

_SPRING = "kafka_dlt-", "kafka_"  # from its recoverer, and from @RetryableTopic
_CONNECT = "__connect.errors."
_THEIR_HEADERS = "kafka_dlt-", "kafka_original-", "kafka_exception-", "retry_topic-", _CONNECT


def prepare(settings: Settings) -> None:
    like_control = replace(topics.plan(settings)[-1], name=memory_topic(settings))
    with clients.admin(settings) as admin:
        topics.create_missing(admin, settings, plans=[like_control])


def read(cluster: Cluster, topic: str) -> Iterator[DeadLetter]:
    if topic == cluster.settings.topics.dlt:
        raise ConfigError(f"{topic} is this namespace's own: leave --topic out")
    dealt_with = _remembered(cluster, topic)
    for record in read_topic(cluster, topic):
        # With the timestamp, in case the topic is deleted and made again.
        place = record.partition(), record.offset(), record.timestamp()[1]
        if (number := _as_number(*place)) not in dealt_with:
            mark = Write(memory_topic(cluster.settings), b"", f"{topic}/{number}".encode())
            yield _letter(record, mark)


def resend(letter: DeadLetter, to: str | None) -> Write:
    assert letter.foreign
    if to:
        return replace(letter.foreign, topic=to, partition=-1)
    if not letter.foreign.topic:
        origin = letter.event["extra"]["origin"]
        raise ConfigError(f"the record {origin} does not name its original topic: give --to")
    return letter.foreign


def memory_topic(settings: Settings) -> str:
    return settings.topics.named("foreign")


def _as_number(partition: int, offset: int, timestamp: int) -> int:
    return (timestamp + 1) << 96 | partition << 64 | offset


def _remembered(cluster: Cluster, topic: str) -> set[int]:
    try:
        cluster.partitions(memory := memory_topic(cluster.settings))
    except Unavailable:  # nothing has been replayed or discarded yet
        return set()
    keys = ((r.key() or b"").decode().rpartition("/") for r in read_topic(cluster, memory))
    return {int(number) for name, _, number in keys if name == topic}


def _letter(message: Any, mark: Write) -> DeadLetter:
    headers = message.headers() or []
    first, last = dict(reversed(headers)), dict(headers)

    def text(where: dict[str, bytes | None], spring: tuple[str, ...], connect: str) -> str:
        names = *(prefix + name for name in spring for prefix in _SPRING), _CONNECT + connect
        return next(filter(None, map(where.get, names)), b"").decode(errors="replace")

    topic = text(first, ("original-topic",), "topic")
    origin = f"{message.topic()}/{message.partition()}/{message.offset()}"
    key = (message.key() or b"").decode(errors="backslashreplace")[:MAX_KEY_LENGTH]
    event = new_task(derived_id(origin), topic, key, "", max(message.timestamp()[1] / 1000, 0))
    # `exception-fqcn` is usually only Spring's own wrapper.
    classes = "exception-cause-fqcn", "exception-fqcn"
    event["error_type"] = text(last, classes, "exception.class.name")
    event["error_message"] = text(last, ("exception-message",), "exception.message")
    event["traceback"] = text(last, ("exception-stacktrace",), "exception.stacktrace")
    event["reason"] = " ".join(
        filter(None, (text(last, (), n) for n in ("connector.name", "stage")))
    )
    event["attempt"] = max(int.from_bytes(last.get("retry_topic-attempts") or b"") - 1, 1)
    event["kind"], event["raw"], event["extra"] = DEAD, message.value() or b"", {"origin": origin}

    theirs: Any = [header for header in headers if not header[0].startswith(_THEIR_HEADERS)]
    record = Write(topic, message.value(), message.key(), theirs, _original_partition(first))
    return DeadLetter(event, mark, len(message), record)


def _original_partition(headers: dict[str, bytes | None]) -> int:
    for prefix in _SPRING:
        if len(number := headers.get(f"{prefix}original-partition") or b"") == 4:
            return int.from_bytes(number, signed=True)
    digits = headers.get(f"{_CONNECT}partition") or b""
    return int(digits) if digits.isdigit() else -1
