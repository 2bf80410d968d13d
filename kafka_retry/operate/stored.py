"""Every event that a namespace has stored, wherever it is."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

lazy from sqlalchemy import Engine

from kafka_retry.core.control import Control
from kafka_retry.core.errors import Unavailable
from kafka_retry.core.event import Event
from kafka_retry.core.filters import Filter
from kafka_retry.kafka.cluster import Cluster, read_topic
from kafka_retry.kafka.dead_letters import read_dead_letters
from kafka_retry.kafka.registry import unframer
from kafka_retry.kafka.unsettled import read_unsettled
from kafka_retry.operate.names import complete
from kafka_retry.operate.sources import waiting_records
from kafka_retry.wire.codec import Undecodable, decode
from kafka_retry.wire.records import Write
lazy from kafka_retry.db import database, erase

PLACES = WAITING, BLOCKED, DEAD_LETTERS, OUTBOX, HISTORY = (
    "waiting",
    "blocked",
    "dead_letters",
    "outbox",
    "history",
)


class Found(NamedTuple):
    place: str
    event: Event
    removal: Write | None = None  # of a dead letter
    outbox_id: int = 0


def read_stored(cluster: Cluster, control: Control) -> Iterator[Found]:
    """In the order in which tasks move, so that one that moves meanwhile is still met."""
    settings, unframe = cluster.settings, unframer(cluster.settings)
    if settings.outbox_url:
        with opened(settings.outbox_url, "outbox_url") as outbox:
            for id, value in erase.outbox_values(outbox, settings.namespace):
                with suppress(Undecodable):  # a cancel, say
                    yield Found(OUTBOX, decode(value, settings.keyring), outbox_id=id)
    yield from (Found(BLOCKED, task) for task in waiting_records(settings, control, Filter()))
    for task, *_ in read_unsettled(cluster):
        complete(control, task)
        yield Found(WAITING, task)
    yield from (Found(DEAD_LETTERS, d.event, d.removal) for d in read_dead_letters(cluster))
    for record in read_topic(cluster, settings.topics.history):
        with suppress(Undecodable):
            yield Found(HISTORY, decode(record.value(), settings.keyring, unframe))


@contextmanager
def opened(url: str, setting: str) -> Iterator[Engine]:
    engine = database.connect(url, setting)
    try:
        if database.is_missing(engine):
            raise Unavailable(f"{setting} names a file that does not exist")
        database.migrate(engine)
        yield engine
    finally:
        engine.dispose()
