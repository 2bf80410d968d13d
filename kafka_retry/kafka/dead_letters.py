"""Reading the dead-letter topic."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kafka_retry.core.control import CANCELS, Control
from kafka_retry.core.decide import bury
from kafka_retry.core.errors import Unavailable
from kafka_retry.core.event import Event
from kafka_retry.kafka.cluster import Cluster, read_topic
from kafka_retry.kafka.registry import unframer
from kafka_retry.keyring import Keyring
from kafka_retry.wire.codec import Undecodable, Unframe, Unresolved, decode
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Record, Write, append_time, wrap_junk


class DeadLetter(NamedTuple):
    event: Event
    removal: Write  # which takes it off the list
    size: int
    foreign: Write | None = None  # the record to send again, if it is another framework's


def read_dead_letters(cluster: Cluster) -> Iterator[DeadLetter]:
    """Those that were there when this began."""
    topic, unframe = cluster.settings.topics.dlt, unframer(cluster.settings)
    keyring = cluster.settings.keyring
    for name, end in sorted(cluster.ends(cluster.partitions(topic)).items()):
        offsets = _living(cluster.read(name, 0, end))
        for record in cluster.read(name, min(offsets.values(), default=end), end):
            if offsets.get(key := record.key()) == record.offset():
                tombstone = Write(topic, None, key, None, name[1])
                yield DeadLetter(
                    _event_in(record, keyring, unframe), tombstone, len(record.value() or b"")
                )


def uncancelled(cluster: Cluster, control: Control) -> Iterator[DeadLetter]:
    """A cancelled one stays in the topic until a worker removes it."""
    letters = read_dead_letters(cluster)
    return (
        (d for d in letters if not control.canceller(d.event)) if control.has_markers else letters
    )


def count_dead_letters(cluster: Cluster, control: Control) -> int:
    if any(map(control.all, CANCELS)):
        return sum(1 for _ in uncancelled(cluster, control))
    return len(_living(read_topic(cluster, cluster.settings.topics.dlt)))


def _living(records: Iterable[Record]) -> dict[bytes | None, int]:
    """Compaction is lazy, so a first pass finds which records have no later one with their key."""
    offsets: dict[bytes | None, int] = {}
    for record in records:
        if record.value() is None:
            offsets.pop(record.key(), None)
        else:
            offsets[record.key()] = record.offset()
    return offsets


def _event_in(message: Record, keyring: Keyring, unframe: Unframe | None) -> Event:
    try:
        return decode(message.value(), keyring, unframe)
    except Unresolved as error:
        raise Unavailable(str(error)) from None
    except Undecodable as error:  # from a later version, which can still run it
        record = Write("", message.value(), None, dict(message.headers() or ()))
        origin = f"{message.topic()}/{message.partition()}/{message.offset()}"
        at = append_time(message)
        return bury(wrap_junk(record, origin, at), str(error), new_id(), at)
