"""The topics that handlers consume: their lag and blocked keys, and where a stopped one goes on."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

lazy from sqlalchemy import Engine

from kafka_retry.core.control import DATABASE, SEEK, STARTED, STOPPED, Control
from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.core.event import Event
from kafka_retry.core.filters import Filter
from kafka_retry.core.offsets import Name
from kafka_retry.core.order import source_id
from kafka_retry.kafka.cluster import KafkaCluster, connect
from kafka_retry.kafka.control import FRESH_REPORT, read_control
from kafka_retry.operate import this_user
from kafka_retry.operate.config import order
from kafka_retry.operate.names import resolve_handler
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import put
lazy from kafka_retry.db import blocked, database, keys

_KEYS_SHOWN = 20


@dataclass
class Consumed:
    """One handler's topics. Its blocked keys are unknown without the workers' database."""

    handler: str
    group: str
    workers: int
    lag: dict[str, int]  # by topic
    stopped: list[dict[str, Any]]
    blocked_keys: int | None = 0
    waiting_records: int | None = 0  # behind those keys
    oldest_blocked: list[dict[str, Any]] = field(default_factory=list)
    why_unknown: str = ""


def consumed(cluster: KafkaCluster, control: Control) -> list[Consumed]:
    found, sizes = [], cluster.topic_sizes() if control.sources() else {}
    for name, source in control.sources().items():
        group = source["group"]
        topics = {topic for its, topic, _ in control.all(STARTED) if its == group}
        if not any(each.startswith("^") for each in source["topics"]):
            topics = set(source["topics"])
        names = [(topic, n) for topic in sorted(topics) for n in range(sizes.get(topic, 0))]
        commits, ends = cluster.commits(group, names), cluster.ends(names)
        lag = dict.fromkeys(sorted(topics), 0)
        for each in names:
            lag[each[0]] += max(ends[each] - commits[each].offset, 0)
        found.append(
            Consumed(name, group, len(cluster.members(group)), lag, _stopped(control, name))
        )
        if source["ordered"]:
            _count_blocked(cluster.settings, control, found[-1])
    return found


def waiting_records(settings: Settings, control: Control, wanted: Filter) -> Iterator[Event]:
    """Those behind a blocked key. Raises `Unavailable` without the workers' database."""
    for name, source in control.sources().items():
        if source["ordered"] and (not wanted.handler or name in wanted.handlers):
            with _key_table(settings, control) as engine:
                yield from blocked.waiting(
                    engine, source_id(settings.namespace, source["group"]), wanted, settings.keyring
                )


def seek(
    settings: Settings,
    handler: str,
    position: str,
    topic: str | None = None,
    partition: int | None = None,
    actor: str | None = None,
) -> dict[Name, int]:
    """Say where stopped partitions go on: `earliest`, `latest`, or an offset. Returns where."""
    if position not in ("earliest", "latest") and not (position.isdecimal() and len(position) < 19):
        raise ConfigError(f"{position!r:.40} is not a position: use earliest, latest or an offset")
    with connect(settings) as cluster:
        control = read_control(cluster)
        name = resolve_handler(cluster, control, handler)
        names = [
            (each["topic"], each["partition"])
            for each in _stopped(control, name)
            if each["needs_position"]
            and topic in (None, each["topic"])
            and partition in (None, each["partition"])
        ]
        if not names:
            raise ConfigError(f"no worker has such a partition of {name} waiting for a position")
        starts, ends = cluster.starts(names), cluster.ends(names)
        if position.isdecimal() and (names[1:] or int(position) > ends[names[0]]):
            why = "give --topic and --partition" if names[1:] else f"it ends at {ends[names[0]]}"
            raise ConfigError(f"an offset must lie in one partition's log: {why}")
        chosen = {"earliest": starts, "latest": ends}.get(position) or {names[0]: int(position)}
        who, group = actor or this_user(), control.source(name)["group"]
        writes = [
            put(settings.topics, (SEEK, group, its_topic, str(number)), offset, who)
            for (its_topic, number), offset in chosen.items()
        ]
        order(cluster, writes, name, f"sought {position} in {len(names)} partitions", who)
        return chosen


def _stopped(control: Control, handler: str) -> list[dict[str, Any]]:
    fresh = (e for e in control.all(STOPPED).values() if e.at > time.time() - FRESH_REPORT)
    reported = {tuple(item) for entry in fresh for item in entry.value}
    return [
        {"topic": topic or None, "partition": number, "why": why, "needs_position": needs_position}
        for name, topic, number, why, needs_position in sorted(reported, key=str)
        if name in control.names(handler)
    ]


def _count_blocked(settings: Settings, control: Control, found: Consumed) -> None:
    source = source_id(settings.namespace, found.group)
    try:
        with _key_table(settings, control) as engine, database.transaction(engine) as connection:
            keys, records = blocked.totals(connection, source)
            found.oldest_blocked = blocked.oldest(connection, source, _KEYS_SHOWN)
        found.blocked_keys, found.waiting_records = keys, records - keys
    except Unavailable as error:
        found.blocked_keys = found.waiting_records = None
        found.why_unknown = str(error)


@contextmanager
def _key_table(settings: Settings, control: Control) -> Iterator[Engine]:
    try:
        engine = database.connect(settings.database_url)
    except ConfigError as error:
        raise Unavailable(str(error)) from None
    try:
        theirs = control.all(DATABASE).get(())
        if database.is_missing(engine) or (theirs and theirs.value != keys.database_id(engine)):
            raise Unavailable("database_url is not the workers' database")
        yield engine
    finally:
        engine.dispose()
