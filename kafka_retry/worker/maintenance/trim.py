"""Deletes the records that the group has settled, unless a truncated log has hidden new ones.

Where settled records must stay, it keeps a copy of the commit that says so.
"""

import time
from collections.abc import Container, Mapping, Sequence

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from kafka_retry.core.checkpoints import Checkpoint
from kafka_retry.core.offsets import Commit, Name, Offsets
from kafka_retry.handlers.diagnostics import host
from kafka_retry.kafka import clients
from kafka_retry.kafka.cluster import Cluster, KafkaCluster
from kafka_retry.observe.logs import log
from kafka_retry.worker.recovery.metadata import checkpoints_in
from kafka_retry.worker.recovery.spares import spare_write

_SPARE_INTERVAL = 30.0
_WORTH_A_SPARE, _WORTH_A_LAST_SPARE = 1000, 10  # records
_REFUSALS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.POLICY_VIOLATION,
    KafkaError._UNSUPPORTED_FEATURE,
)


def find_unseen(
    cluster: Cluster, checkpoints: Mapping[Name, Sequence[Checkpoint]]
) -> dict[Name, range]:
    """The offsets of records that are newer than a checkpoint allows, where there are any."""
    unseen: dict[Name, range] = {}
    for turn in range(max(map(len, checkpoints.values()), default=0)):
        asked = {name: each[turn] for name, each in checkpoints.items() if turn < len(each)}
        next_millisecond = {name: each.read_until + 0.0015 for name, each in asked.items()}
        ends = {name: each.end for name, each in asked.items()}
        for name, first in cluster.first_after(next_millisecond, ends).items():
            if found := range(first, ends[name]):
                known = unseen.get(name, found)
                unseen[name] = range(min(known.start, found.start), max(known.stop, found.stop))
    return unseen


class Trimmer:
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._stored: dict[Name, Commit] = {}
        self._trimmed: dict[Name, int] = {}
        self._latest: dict[Name, Commit] = {}
        self._spared: dict[Name, int] = {}  # the end of what each copy covers
        self._spare_at = 0.0

    def on_stored(self, name: Name, commit: Commit) -> None:
        """The broker has acknowledged this commit. Any thread may call this."""
        self._stored[name] = self._latest[name] = commit

    def trim(self, cluster: KafkaCluster, leaderless: Container[Name]) -> None:
        if not self._enabled:
            return
        # Each commit is used once: an old one could cut into a topic that was made anew.
        commits = {n: self._stored.pop(n) for n in list(self._stored) if n not in leaderless}
        commits = {n: c for n, c in commits.items() if c.offset != self._trimmed.get(n, 0)}
        unseen = find_unseen(cluster, {name: checkpoints_in(c) for name, c in commits.items()})
        if moved := [TopicPartition(*n, c.offset) for n, c in commits.items() if n not in unseen]:
            self._delete_below(cluster, moved)

    def spare(self, cluster: KafkaCluster, is_last: bool) -> None:
        """Copy the commits of partitions that still hold many settled records."""
        if time.monotonic() < self._spare_at and not is_last:
            return
        commits = {name: self._latest.pop(name) for name in list(self._latest)}
        ends = {n: Offsets.of(c).end for n, c in commits.items() if c.settled or not self._enabled}
        least = _WORTH_A_LAST_SPARE if is_last else _WORTH_A_SPARE
        if names := [n for n, end in ends.items() if end - self._known_to(n, is_last) >= least]:
            topics = cluster.settings.topics
            id = cluster.admin.list_topics(topics.control, clients.REQUEST_TIMEOUT).cluster_id or ""
            cluster.publish(spare_write(topics, n, commits[n], id, host()) for n in names)
            self._spared |= {name: ends[name] for name in names}
            self._spare_at = time.monotonic() + _SPARE_INTERVAL

    def _known_to(self, name: Name, is_last: bool) -> int:
        return max(self._trimmed.get(name, 0), 0 if is_last else self._spared.get(name, 0))

    def _delete_below(self, cluster: KafkaCluster, offsets: list[TopicPartition]) -> None:
        answers = cluster.admin.delete_records(offsets, request_timeout=clients.REQUEST_TIMEOUT)
        for tp, answer in answers.items():
            try:
                self._trimmed[tp.topic, tp.partition] = answer.result().low_watermark
            except KafkaException as error:
                if error.args[0].code() not in _REFUSALS:
                    raise
                self._enabled = False
                log.warning(
                    "settled records cannot be trimmed (%s); set `retention` and trim=false, "
                    "and run `kafka-retry topics apply`",
                    clients.describe(error),
                )
                return
