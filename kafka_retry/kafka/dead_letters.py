"""Reading the dead-letter topic."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from confluent_kafka.admin import AdminClient

from kafka_retry.core.decide import bury
from kafka_retry.core.errors import Unavailable
from kafka_retry.core.event import Event
from kafka_retry.kafka.reader import TopicReader
from kafka_retry.kafka.registry import unframer
from kafka_retry.settings import Settings
from kafka_retry.wire.codec import Undecodable, Unframe, Unresolved, decode
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write, wrap_junk


class DeadLetter(NamedTuple):
    event: Event
    removal: Write  # which takes it off the list
    size: int
    foreign: Write | None = None  # the record to send again, if it is another framework's


def read_dead_letters(admin: AdminClient, settings: Settings, group: str) -> Iterator[DeadLetter]:
    """Those that were there when this began."""
    topic, unframe = settings.topics.dlt, unframer(settings)
    with TopicReader(admin, settings, topic, group) as reader:
        for partition in reader.ends:
            offsets = _living(reader, partition)
            message: Any
            for message in reader.read(partition, min(offsets.values())) if offsets else ():
                if offsets.get(key := message.key()) == message.offset():
                    tombstone = Write(topic, None, key, None, partition)
                    yield DeadLetter(_event_in(message, unframe), tombstone, len(message))


def count_dead_letters(admin: AdminClient, settings: Settings) -> int:
    with TopicReader(admin, settings, settings.topics.dlt, "operators") as reader:
        return sum(len(_living(reader, partition)) for partition in reader.ends)


def _living(reader: TopicReader, partition: int) -> dict[bytes | None, Any]:
    """Compaction is lazy, so a first pass finds which records have no later one with their key."""
    offsets: dict[bytes | None, Any] = {}
    for message in reader.read(partition):
        if message.value() is None:
            offsets.pop(message.key(), None)
        else:
            offsets[message.key()] = message.offset()
    return offsets


def _event_in(message: Any, unframe: Unframe | None) -> Event:
    try:
        return decode(message.value(), unframe)
    except Unresolved as error:
        raise Unavailable(str(error)) from None
    except Undecodable as error:  # from a later version, which can still run it
        record = Write("", message.value(), None, dict(message.headers() or ()))
        origin = f"{message.topic()}/{message.partition()}/{message.offset()}"
        at = message.timestamp()[1] / 1000
        return bury(wrap_junk(record, origin, at), str(error), new_id(), at)
