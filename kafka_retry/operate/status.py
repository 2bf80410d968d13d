"""How a namespace is doing, from Kafka alone."""

import time
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

from kafka_retry.core.control import BREAKERS, HOLDING, Control
from kafka_retry.core.offsets import Name, Offsets
from kafka_retry.kafka.backlog import Progress, measure
from kafka_retry.kafka.cluster import Cluster, connect
from kafka_retry.kafka.control import FRESH_REPORT, read_control
from kafka_retry.kafka.dead_letters import count_dead_letters
from kafka_retry.kafka.history_gaps import history_lost
from kafka_retry.operate import config
from kafka_retry.operate.open_tasks import MOST_READ, open_records
from kafka_retry.operate.sources import Consumed, consumed
from kafka_retry.settings import Settings
from kafka_retry.wire.records import append_time

_Held = Counter[tuple[str, str]]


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
    held: list[dict[str, Any]]  # tasks that no worker can run, by handler and reason
    history_lost: int  # events that expired before a sink read them
    exact: bool  # false if the backlog was too large to leave out all that is cancelled
    consumed: list[Consumed]
    advice: str


def status(settings: Settings, count_dead: bool = True) -> Status:
    """Counting dead letters means reading them all, which can take long."""
    with connect(settings) as cluster:
        control = read_control(cluster)
        tiers, held = _tiers(cluster), _Held()
        exact = _look_closer(cluster, control, tiers, held)
        ends = cluster.ends(history := cluster.partitions(settings.topics.history))
        commits = cluster.commits(cluster.settings.group("sinks"), history)
        workers = sorted(cluster.members(cluster.settings.group("workers")).items())
        return Status(
            settings.namespace,
            list(tiers.values()),
            [{"name": name.rpartition(" ")[0], "partitions": count} for name, count in workers],
            count_dead_letters(cluster, control) if count_dead else None,
            len(cluster.members(cluster.settings.group("sinks"))),
            sum(ends[name] - commits[name].offset for name in history),
            open_breakers(control),
            config.overrides(control),
            [{"handler": name, "tasks": n, "reason": why} for (name, why), n in held.most_common()],
            history_lost(cluster),
            exact,
            consumed(cluster, control),
            why_to_grow(cluster, len(workers)),
        )


def why_to_grow(cluster: Cluster, workers: int) -> str:
    """One tier carries most of a storm, so workers beyond its partitions are idle in one."""
    if workers <= (partitions := len(cluster.partitions(cluster.settings.topics.inbox))):
        return ""
    return (
        f"only {partitions} of the {workers} workers can share a tier; "
        f"run `kafka-retry topics grow --partitions {2 * workers}`"
    )


def _tiers(cluster: Cluster) -> dict[str, Tier]:
    topics = cluster.settings.topics
    names = cluster.work_partitions()
    in_order = sorted({topic for topic, _ in names}, key=lambda t: (topics.kind_of(t).delay, t))
    tiers = {topic: Tier(topic, topics.name_of(topic)) for topic in in_order}
    commits, now = cluster.commits(cluster.settings.group("workers"), names), cluster.now()
    offsets: dict[Name, Offsets[None]] = {name: Offsets.of(each) for name, each in commits.items()}
    progress = {name: Progress.of(each) for name, each in offsets.items()}
    ends = cluster.ends(names)
    for name, backlog in measure(cluster, progress, now).items():
        tier = tiers[name[0]]
        tier.waiting += backlog.waiting
        tier.overdue += backlog.overdue
        if backlog.overdue:
            start = offsets[name].first_unpaced
            for oldest in islice(cluster.read(name, start, ends[name]), 1):
                ready_at = append_time(oldest) + topics.kind_of(tier.topic).delay
                tier.oldest_overdue = max(tier.oldest_overdue, now - ready_at)
    return tiers


def _look_closer(cluster: Cluster, control: Control, tiers: dict[str, Tier], held: _Held) -> bool:
    """Offsets count records. Where some may not be open tasks, or may be held, read them.

    False if there were too many to read.
    """
    leases = tiers.get(cluster.settings.topics.leases)
    if not (control.has_markers or control.all(HOLDING) or (leases and leases.waiting)):
        return True
    reasons: dict[str, tuple[str, str]] = {}
    read = 0
    for task, topic, is_overdue, held_because, counts in open_records(cluster, control):
        read, tier = read + 1, tiers[topic]
        if held_because is not None:
            reasons[task["task_id"]] = task["handler"], held_because
        if not counts and tier.overdue and is_overdue:
            tier.overdue -= 1
            tier.oldest_overdue *= bool(tier.overdue)
        elif not counts:
            tier.waiting = max(tier.waiting - 1, 0)
    held.update(reasons.values())
    return read < MOST_READ


def open_breakers(control: Control) -> list[dict[str, Any]]:
    return [
        {"handler": handler, "lane": lane or None, "worker": worker}
        for (worker,), entry in sorted(control.all(BREAKERS).items())
        if entry.at > time.time() - FRESH_REPORT
        for handler, lane in entry.value
    ]
