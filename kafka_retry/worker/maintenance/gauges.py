"""The metrics of the backlog in this worker's partitions."""

from typing import NamedTuple, Self

from kafka_retry.core.offsets import Name
from kafka_retry.kafka import topics
from kafka_retry.kafka.backlog import Progress, measure
from kafka_retry.kafka.cluster import Cluster
from kafka_retry.observe.metrics import BACKLOG, EXPIRY, OVERDUE_AGE, PARTITIONS
from kafka_retry.worker.engine.partition import Partition


class View(NamedTuple):
    """A copy of what the loop knows of a partition, for another thread."""

    progress: Progress
    oldest_appended_at: float
    oldest_unpaced_at: float

    @classmethod
    def of(cls, partition: Partition, now: float) -> Self:
        offsets = partition.offsets
        due = sum(job.wake_at <= now for job in offsets.taken.values())
        oldest = partition.oldest_appended_at
        return cls(Progress.of(offsets, due), oldest(), oldest(paced_too=False))


class Gauges:
    def __init__(self, configs: topics.Configs) -> None:
        self._retention = {name: topics.retention_of(config) for name, config in configs.items()}
        self._topics: set[str] = set()  # every one that we have had, so that each goes back to 0

    def update(self, cluster: Cluster, views: dict[Name, View], broker_now: float) -> None:
        settings = cluster.settings
        backlogs = measure(cluster, {name: v.progress for name, v in views.items()}, broker_now)
        PARTITIONS.labels(settings.namespace).set(len(views))
        self._topics |= {topic for topic, _ in views}
        for topic in self._topics:
            names, labels = (
                [name for name in views if name[0] == topic],
                (settings.namespace, topic),
            )
            overdue = sum(backlogs[name].overdue for name in names)
            BACKLOG.labels(*labels, "overdue").set(overdue)
            BACKLOG.labels(*labels, "waiting").set(sum(backlogs[name].waiting for name in names))
            age = broker_now - min([broker_now, *(views[n].oldest_unpaced_at for n in names)])
            delay = settings.topics.kind_of(topic).delay
            OVERDUE_AGE.labels(*labels).set(max(age - delay, 0) if overdue else 0)
            if retention := self._retention.get(topic):
                oldest = min([broker_now, *(views[name].oldest_appended_at for name in names)])
                EXPIRY.labels(*labels).set(retention - (broker_now - oldest))
