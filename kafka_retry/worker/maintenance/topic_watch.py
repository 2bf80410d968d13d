"""The thread that asks Kafka about consumed topics, so that the loop never waits for that."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from math import inf
from queue import SimpleQueue
from typing import NamedTuple, Self

from kafka_retry.core.control import STOPPED
from kafka_retry.core.offsets import Name
from kafka_retry.kafka import clients, topics
from kafka_retry.kafka.cluster import KafkaCluster, connect
from kafka_retry.observe import metrics
from kafka_retry.observe.logs import Throttled
from kafka_retry.settings import Settings
from kafka_retry.worker.engine.records import SourcePartition, Stage
from kafka_retry.worker.engine.source import Source
from kafka_retry.worker.maintenance.reports import Report

_INTERVAL = 2.0
_SLOW_INTERVAL = 10.0
_FULL = "the key table is full; mend what fails, or raise max_blocked_keys or max_blocked_bytes"


class _View(NamedTuple):
    """A copy of what the loop knows of a partition."""

    position: int
    in_hand: int
    oldest_at: float
    trouble: str
    needs_position: bool

    @classmethod
    def of(cls, partition: SourcePartition) -> Self:
        offsets, trouble = partition.offsets, partition.trouble or _FULL * bool(partition.refused)
        in_hand = len(offsets.taken) + len(offsets.unread)
        return cls(
            offsets.end, in_hand, partition.oldest_appended_at(), trouble, bool(partition.trouble)
        )


_Views = dict[Source, dict[Name, _View]]


class TopicWatch:
    def __init__(self, settings: Settings, sources: list[Source], ring: Callable[[], None]) -> None:
        self._settings, self._sources, self._ring = settings, sources, ring
        self.subscriptions: dict[Source, list[str]] = {}  # empty while its group is another's
        self._located: deque[tuple[SourcePartition, int, int]] = deque()
        self._work: SimpleQueue[tuple[list[SourcePartition], _Views | None] | None] = SimpleQueue()
        self._is_busy = self._closing = False
        self._next_at = self._list_at = 0.0
        self._waits: dict[Source, str] = {}  # for another client to leave its group
        self._configs: topics.Configs = {}
        self._measured: dict[Source, set[str]] = defaultdict(set)  # so that each goes back to 0
        self._report = Report(STOPPED)
        self._log = Throttled(60)
        self._thread = threading.Thread(target=self._serve, name="kafka-retry-topics", daemon=True)
        self._thread.start()

    def offer(self, now: float) -> None:
        """Called by the loop on every turn."""
        is_busy = self._is_busy
        while self._located:
            partition, low, high = self._located.popleft()
            partition.source.opening.located(partition, low, high, now)
        if is_busy:
            return
        owned = [partition for source in self._sources for partition in source.partitions.values()]
        asked, views = [each for each in owned if each.stage is Stage.LOCATING], None
        if (tick := time.monotonic()) >= self._next_at:
            self._next_at = tick + _INTERVAL
            views = {s: {p.name: _View.of(p) for p in s.owned()} for s in self._sources}
            for source in self._sources:
                _count_blocked(source, now)
        if asked or views:
            self._is_busy = True
            self._work.put((asked, views))

    def close(self) -> None:
        self._work.put(None)
        self._thread.join(2)
        self._closing = True

    def _serve(self) -> None:
        while not self._closing:
            try:
                with connect(self._settings, "workers") as cluster:
                    while work := self._work.get():
                        self._locate(cluster, work[0])
                        if work[1]:
                            self._look(cluster, work[1])
                        self._is_busy = False
                    self._closing = True
                    self._report.update(cluster, [])
            except Exception as error:
                self._log.warning("topics cannot be looked at: %s", clients.describe(error))
                time.sleep(_INTERVAL / 2)
                self._is_busy = not self._work.empty()

    def _locate(self, cluster: KafkaCluster, partitions: list[SourcePartition]) -> None:
        names = [partition.name for partition in partitions]
        starts, ends = cluster.starts(names), cluster.ends(names)
        self._located.extend((each, starts[each.name], ends[each.name]) for each in partitions)
        self._ring()

    def _look(self, cluster: KafkaCluster, views: _Views) -> None:
        if self._waits or time.monotonic() >= self._list_at:
            self._subscribe(cluster)
        troubles: list[object] = [
            [source.handler.name, "", None, why, False] for source, why in self._waits.items()
        ]
        for source, its in views.items():
            stopped = [[source.handler.name, *n, *v[-2:]] for n, v in its.items() if v.trouble]
            count = len(stopped) + (source in self._waits)
            metrics.STOPPED_PARTITIONS.labels(*_labels(source)).set(count)
            troubles += stopped
        self._report.update(cluster, troubles)
        for source, its in views.items():
            self._measure(cluster, source, its)

    def _subscribe(self, cluster: KafkaCluster) -> None:
        sizes = cluster.topic_sizes()
        for source in self._sources:
            if not self.subscriptions.get(source) and (why := _why_taken(cluster, source)):
                self._log.warning("%s is waiting: %s", source.handler.name, why)
                self._waits[source], self.subscriptions[source] = why, []
            else:
                self._waits.pop(source, None)
                self.subscriptions[source] = source.handler.subscription.choose(
                    sizes, self._settings
                )
        self._ring()
        names = {name for each in self.subscriptions.values() for name in each if name in sizes}
        self._configs = topics.configs_of(cluster.admin, sorted(names))
        self._list_at = time.monotonic() + _SLOW_INTERVAL

    def _measure(self, cluster: KafkaCluster, source: Source, views: dict[Name, _View]) -> None:
        starts, ends = cluster.starts(list(views)), cluster.ends(list(views))
        self._measured[source] |= {topic for topic, _ in views}
        for topic in self._measured[source]:
            labels, config = (*_labels(source), topic), self._configs.get(topic, {})
            lags = {
                name: max(ends[name] - max(view.position, starts[name]), 0) + view.in_hand
                for name, view in views.items()
                if name[0] == topic
            }
            metrics.TOPIC_LAG.labels(*labels).set(sum(lags.values()))
            if "delete" not in config.get("cleanup.policy", ""):
                continue
            if retention := topics.retention_of(config):
                oldest = min((views[name].oldest_at for name in lags), default=inf)
                age = max(time.time() - oldest, 0) if oldest > 0 else 0
                metrics.TOPIC_EXPIRY.labels(*labels).set(retention - age)
            if config.get("retention.bytes", "-1") != "-1":
                shares = (lag / max(ends[n] - starts[n], 1) for n, lag in lags.items() if starts[n])
                metrics.TOPIC_FILL.labels(*labels).set(max(shares, default=0))


def _why_taken(cluster: KafkaCluster, source: Source) -> str:
    """Sharing a group would give another program some of the keys."""
    names = (member.rpartition(" ")[0] for member in cluster.members(source.group))
    others = sorted({name for name in names if clients.OUR_CLIENTS not in name})
    return f"its group {source.group} has other members: {', '.join(others[:5])}" * bool(others)


def _count_blocked(source: Source, now: float) -> None:
    survey, labels = source.opening.survey, _labels(source)
    rows = [survey.partitions[p.id] for p in source.owned() if p.id in survey.partitions]
    keys = sum(row.keys for row in rows)
    metrics.BLOCKED_KEYS.labels(*labels).set(keys)
    metrics.BLOCKED_RECORDS.labels(*labels).set(sum(row.records for row in rows) - keys)
    age = now + source.turns.intake.skew - (survey.oldest_since or inf)
    metrics.BLOCKED_AGE.labels(*labels).set(max(age, 0) if keys else 0)


def _labels(source: Source) -> tuple[str, str]:
    return source.settings.namespace, source.handler.name
