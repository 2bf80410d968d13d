"""How a namespace is doing, from Kafka alone."""

import re
import time
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from kafka_retry.core.control import BREAKERS, Control
from kafka_retry.core.errors import Unavailable
from kafka_retry.core.offsets import Offsets
from kafka_retry.kafka import clients, groups
from kafka_retry.kafka.clients import REQUEST_TIMEOUT
from kafka_retry.kafka.control import read_control
from kafka_retry.kafka.dead_letters import count_dead_letters
from kafka_retry.kafka.groups import Name
from kafka_retry.operate import config
from kafka_retry.settings import Settings
from kafka_retry.worker.handover import settled_part

_FRESH_REPORT = 90.0


@dataclass
class Tier:
    topic: str
    name: str
    waiting: int = 0
    overdue: int = 0  # ready to run or to hop, and not yet settled
    oldest_overdue: float = 0.0  # in seconds


@dataclass
class Status:
    namespace: str
    tiers: list[Tier]
    workers: list[dict[str, Any]]
    dead_letters: int | None
    sinks: int
    sink_lag: int
    open_breakers: list[dict[str, Any]]
    overrides: list[dict[str, Any]]


def status(settings: Settings, count_dead: bool = True) -> Status:
    """Counting dead letters means reading them, and is the only part that can take long."""
    with clients.admin(settings) as admin:
        tiers = _tiers(admin, settings)
        control = read_control(admin, settings)
        history = groups.partitions_of(admin, f"^{re.escape(settings.topics.history)}$")
        ends = groups.ends_of(admin, history)
        commits = groups.commits_of(admin, settings.group("sinks"), history)
        return Status(
            settings.namespace,
            tiers,
            _members(admin, settings.group("workers")),
            count_dead_letters(admin, settings) if count_dead else None,
            len(_members(admin, settings.group("sinks"))),
            sum(ends[name] - commits[name].offset for name in history),
            open_breakers(control),
            config.overrides(control),
        )


def _tiers(admin: AdminClient, settings: Settings) -> list[Tier]:
    names, now = groups.partitions_of(admin, settings.topics.work_pattern), time.time()
    if not names:
        raise Unavailable(f"the namespace {settings.namespace} has no topics yet")
    delays = {topic: settings.topics.delay_of(topic) for topic, _ in names}
    commits = groups.commits_of(admin, settings.group("workers"), names)
    ends = groups.ends_of(admin, names)
    ready_by = {name: now - delays[name[0]] for name in names if commits[name].offset < ends[name]}
    edges = groups.first_after(admin, ready_by, ends)
    tiers = {
        topic: Tier(topic, settings.topics.name_of(topic))
        for topic in sorted(delays, key=delays.__getitem__)
    }
    oldest = {}
    for name, edge in edges.items():
        offsets: Offsets[None] = Offsets()
        offsets.merge(settled_part(commits[name]))
        overdue = sum(offset < edge for offset in offsets.unread) + max(edge - offsets.end, 0)
        overdue *= name[0] != settings.topics.leases  # those are running, not late
        tier = tiers[name[0]]
        tier.overdue += overdue
        tier.waiting += len(offsets.unread) + max(ends[name] - offsets.end, 0) - overdue
        if overdue:
            oldest[name] = offsets.position
    for name, appended_at in _append_times(settings, oldest).items():
        tier = tiers[name[0]]
        tier.oldest_overdue = max(tier.oldest_overdue, ready_by[name] - appended_at)
    return list(tiers.values())


def _append_times(settings: Settings, offsets: dict[Name, int]) -> dict[Name, float]:
    times: dict[Name, float] = {}
    if not offsets:
        return times
    tuning = {
        "enable.partition.eof": True,
        "fetch.wait.max.ms": 10,
        "max.partition.fetch.bytes": 1024,
    }
    consumer = clients.consumer(settings, "operators", tuning)
    consumer.assign([TopicPartition(*name, offset) for name, offset in offsets.items()])
    pending, deadline = set(offsets), time.monotonic() + 3
    while pending and time.monotonic() < deadline:
        message: Any = consumer.poll(0.1)
        if message is not None and (name := (message.topic(), message.partition())) in pending:
            pending.remove(name)
            consumer.pause([TopicPartition(*name)])
            if not message.error():
                times[name] = message.timestamp()[1] / 1000
    consumer.close()
    return times


def _members(admin: AdminClient, group: str) -> list[dict[str, Any]]:
    answer = admin.describe_consumer_groups([group], request_timeout=REQUEST_TIMEOUT)[group]
    try:
        members = answer.result().members
    except KafkaException as error:
        if error.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
            raise
        return []
    return [
        {
            "name": m.client_id,
            "partitions": len(m.assignment.topic_partitions) if m.assignment else 0,
        }
        for m in sorted(members, key=lambda member: member.client_id)
    ]


def open_breakers(control: Control) -> list[dict[str, Any]]:
    return [
        {"handler": handler, "lane": lane or None, "worker": worker}
        for (worker,), entry in sorted(control.all(BREAKERS).items())
        if entry.at > time.time() - _FRESH_REPORT
        for handler, lane in entry.value
    ]
