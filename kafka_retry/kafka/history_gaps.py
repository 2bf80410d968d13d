"""History that expired before a sink read it. The sinks' commits remember how much, for a week."""

import re
import time
from contextlib import suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

from kafka_retry.kafka.clients import REQUEST_TIMEOUT
from kafka_retry.kafka.cluster import KafkaCluster
from kafka_retry.observe.logs import log
from kafka_retry.observe.metrics import ERRORS
from kafka_retry.settings import Settings

_REMEMBERED = 7 * 86400
_NOTE = re.compile(r"lost ([0-9]{1,19}) at ([0-9]{1,12})")


class Gaps:
    """A sink's watch on the offsets that it is given."""

    def __init__(self, settings: Settings) -> None:
        self._topic = settings.topics.history
        self._errors = ERRORS.labels(settings.namespace, "history_expired")
        self._expected: dict[int, int] = {}
        self._notes: dict[int, str] = {}

    def forget(self) -> None:
        """At a new assignment, since another sink may have read on."""
        self._expected.clear()

    def note(self, partition: int) -> str:
        """For its next commit."""
        return self._notes.get(partition, "")

    def reached(self, consumer: Consumer, partition: int, offset: int, records: int) -> None:
        if offset != self._expected.get(partition):
            self._look_into(consumer, TopicPartition(self._topic, partition), offset)
        self._expected[partition] = offset + records

    def _look_into(self, consumer: Consumer, where: TopicPartition, offset: int) -> None:
        """Transactions leave gaps too, so it is the start of the log that tells."""
        number = where.partition
        with suppress(KafkaException):
            if number not in self._expected:
                (commit,) = consumer.committed([where], REQUEST_TIMEOUT)
                self._expected[number] = max(commit.offset, 0)
                self._notes[number] = commit.metadata or ""
            if offset > self._expected[number]:
                start, _ = consumer.get_watermark_offsets(where, REQUEST_TIMEOUT)
                if (lost := min(start, offset) - self._expected[number]) > 0:
                    log.error("%d events expired unread in %s[%d]", lost, self._topic, number)
                    self._errors.inc(lost)
                    self._notes[number] = _with_loss(self._notes[number], lost)


def _lost_in(note: str) -> int:
    match = _NOTE.fullmatch(note)
    return int(match[1]) if match and time.time() < int(match[2]) + _REMEMBERED else 0


def _with_loss(note: str, count: int) -> str:
    return f"lost {_lost_in(note) + count} at {time.time():.0f}"


def history_lost(cluster: KafkaCluster) -> int:
    """What sinks have reported, and what they have yet to notice."""
    starts = cluster.starts(cluster.partitions(cluster.settings.topics.history))
    return sum(
        _lost_in(commit.metadata) + max(starts[name] - commit.offset, 0)
        for name, commit in cluster.stored_commits(cluster.settings.group("sinks")).items()
        if name in starts
    )
