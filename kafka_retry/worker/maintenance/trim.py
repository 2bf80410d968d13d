"""Deletes the records that the group has settled, unless a truncated log has hidden new ones."""

from collections.abc import Mapping, Sequence

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from kafka_retry.core.checkpoints import Checkpoint
from kafka_retry.core.offsets import Commit, Name
from kafka_retry.kafka import clients
from kafka_retry.kafka.cluster import Cluster, KafkaCluster
from kafka_retry.observe.logs import log
from kafka_retry.worker.recovery.metadata import checkpoints_in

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

    def on_stored(self, name: Name, commit: Commit) -> None:
        """The broker has acknowledged this commit. Any thread may call this."""
        self._stored[name] = commit

    def trim(self, cluster: KafkaCluster) -> None:
        if not self._enabled:
            return
        # Each commit is used once: an old one could cut into a topic that was made anew.
        commits = {name: self._stored.pop(name) for name in list(self._stored)}
        commits = {n: c for n, c in commits.items() if c.offset != self._trimmed.get(n, 0)}
        unseen = find_unseen(cluster, {name: checkpoints_in(c) for name, c in commits.items()})
        if moved := [TopicPartition(*n, c.offset) for n, c in commits.items() if n not in unseen]:
            self._delete_below(cluster, moved)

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
