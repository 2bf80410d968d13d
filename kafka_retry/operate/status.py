"""How a namespace is doing, from Kafka alone."""

import time
from dataclasses import dataclass
from itertools import islice
from typing import Any

from kafka_retry.core.control import BREAKERS, Control
from kafka_retry.core.errors import Unavailable
from kafka_retry.kafka.backlog import Progress, measure
from kafka_retry.kafka.cluster import Cluster, connect
from kafka_retry.kafka.control import read_control
from kafka_retry.kafka.dead_letters import count_dead_letters
from kafka_retry.operate import config
from kafka_retry.settings import Settings
from kafka_retry.wire.records import append_time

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
    with connect(settings) as cluster:
        tiers = _tiers(cluster)
        control = read_control(cluster)
        ends = cluster.ends(history := cluster.partitions(settings.topics.history))
        commits = cluster.commits("sinks", history)
        workers = sorted(cluster.members("workers").items())
        return Status(
            settings.namespace,
            tiers,
            [{"name": name.rpartition(" ")[0], "partitions": count} for name, count in workers],
            count_dead_letters(cluster) if count_dead else None,
            len(cluster.members("sinks")),
            sum(ends[name] - commits[name].offset for name in history),
            open_breakers(control),
            config.overrides(control),
        )


def _tiers(cluster: Cluster) -> list[Tier]:
    topics = cluster.settings.topics
    if not (names := cluster.work_partitions()):
        raise Unavailable(f"the namespace {cluster.settings.namespace} has no topics yet")
    in_order = sorted({topic for topic, _ in names}, key=lambda t: (topics.kind_of(t).delay, t))
    tiers = {topic: Tier(topic, topics.name_of(topic)) for topic in in_order}
    commits, now = cluster.commits("workers", names), cluster.now()
    progress = {name: Progress.of(commit) for name, commit in commits.items()}
    ends = cluster.ends(names)
    for name, backlog in measure(cluster, progress, now).items():
        tier = tiers[name[0]]
        tier.waiting += backlog.waiting
        tier.overdue += backlog.overdue
        if backlog.overdue:
            for oldest in islice(cluster.read(name, commits[name].offset, ends[name]), 1):
                ready_at = append_time(oldest) + topics.kind_of(tier.topic).delay
                tier.oldest_overdue = max(tier.oldest_overdue, now - ready_at)
    return list(tiers.values())


def open_breakers(control: Control) -> list[dict[str, Any]]:
    return [
        {"handler": handler, "lane": lane or None, "worker": worker}
        for (worker,), entry in sorted(control.all(BREAKERS).items())
        if entry.at > time.time() - _FRESH_REPORT
        for handler, lane in entry.value
    ]
