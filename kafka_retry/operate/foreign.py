"""The dead-letter topics of Spring Kafka, Connect, Streams and share groups, read as ours are.

They cannot be changed, so a compacted topic of ours remembers what has been dealt with.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from confluent_kafka import KafkaException

from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.core.event import DEAD, MAX_KEY_LENGTH, new_task
from kafka_retry.kafka import clients, topics
from kafka_retry.kafka.cluster import Cluster, connect, read_topic
from kafka_retry.kafka.dead_letters import DeadLetter
from kafka_retry.operate.foreign_headers import ForeignHeaders
from kafka_retry.settings import Settings
from kafka_retry.wire.headers import header_list
from kafka_retry.wire.ids import derived_id
from kafka_retry.wire.records import Write

_ONLY_AT = "origin.offset"


def prepare(settings: Settings) -> None:
    control = topics.plan_of(settings, settings.topics.control)
    like_control = replace(control, name=memory_topic(settings))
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


def resend(cluster: Cluster, letter: DeadLetter, to: str | None) -> Write:
    assert letter.foreign
    record, offset = letter.foreign, letter.event["extra"].get(_ONLY_AT)
    if offset:
        record = _fetch(cluster, record, int(offset))
    if to:
        return replace(record, topic=to, partition=-1)
    if not record.topic:
        origin = letter.event["extra"]["origin"]
        raise ConfigError(f"the record {origin} does not name its original topic: give --to")
    return record


def readers_of(settings: Settings, names: Collection[str]) -> dict[str, list[str]]:
    """For each topic, the consumer groups that have commits in it, of those that we may see."""
    readers: dict[str, list[str]] = {name: [] for name in sorted(names)}
    with connect(settings) as cluster:
        for group in cluster.groups():
            with suppress(KafkaException):
                for topic in {topic for topic, _ in cluster.stored_commits(group)} & readers.keys():
                    readers[topic].append(group)
    return readers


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
    said = ForeignHeaders(header_list(message))
    origin = f"{message.topic()}/{message.partition()}/{message.offset()}"
    key = (message.key() or b"").decode(errors="backslashreplace")[:MAX_KEY_LENGTH]
    event = new_task(derived_id(origin), said.topic, key, "", max(message.timestamp()[1] / 1000, 0))
    event["error_type"], event["error_message"] = said.error_type, said.error_message
    event["traceback"], event["reason"] = said.traceback, said.reason
    event["attempt"] = said.attempts
    event["kind"], event["raw"], event["extra"] = DEAD, message.value() or b"", {"origin": origin}
    if said.is_from_a_share_group and message.value() is None:
        event["extra"][_ONLY_AT] = str(said.offset)
    headers: Any = said.of_the_original
    record = Write(said.topic, message.value(), message.key(), headers, said.partition)
    return DeadLetter(event, mark, len(message), record)


def _fetch(cluster: Cluster, where: Write, offset: int) -> Write:
    """By default, a share group's dead letter only says where its record is."""
    name = where.topic, where.partition
    for record in cluster.read(name, offset, offset + 1) if min(offset, name[1]) >= 0 else ():
        headers: Any = header_list(record)
        return replace(where, key=record.key(), value=record.value(), headers=headers)
    raise Unavailable(f"{name[0]}[{name[1]}] no longer has the record at {offset}; discard it")
