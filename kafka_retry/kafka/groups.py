"""A consumer group's progress, as seen from outside it."""

import re

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from kafka_retry.core.offsets import Commit
from kafka_retry.kafka.clients import REQUEST_TIMEOUT
from kafka_retry.kafka.reader import find_offsets

Name = tuple[str, int]


def partitions_of(admin: AdminClient, pattern: str) -> list[Name]:
    topics = admin.list_topics(timeout=REQUEST_TIMEOUT).topics
    return [(t, n) for t in sorted(topics) if re.match(pattern, t) for n in topics[t].partitions]


def ends_of(admin: AdminClient, names: list[Name]) -> dict[Name, int]:
    return find_offsets(admin, {TopicPartition(*name): OffsetSpec.latest() for name in names})


def first_after(
    admin: AdminClient, times: dict[Name, float], ends: dict[Name, int]
) -> dict[Name, int]:
    """Each partition's first offset that was appended at its time or later, or else its end."""
    wanted = {TopicPartition(*n): OffsetSpec.for_timestamp(int(t * 1000)) for n, t in times.items()}
    found = find_offsets(admin, wanted)
    return {name: ends[name] if offset < 0 else offset for name, offset in found.items()}


def commits_of(admin: AdminClient, group: str, names: list[Name]) -> dict[Name, Commit]:
    """Where the group would start in each: at its commit, or at the start of the log."""
    starts = find_offsets(admin, {TopicPartition(*name): OffsetSpec.earliest() for name in names})
    request = ConsumerGroupTopicPartitions(group)
    answers = admin.list_consumer_group_offsets([request], request_timeout=REQUEST_TIMEOUT)
    commits = {name: Commit(start) for name, start in starts.items()}
    for tp in answers[group].result().topic_partitions:
        if (name := (tp.topic, tp.partition)) in starts and tp.offset >= starts[name]:
            commits[name] = Commit(tp.offset, tp.metadata or "")
    return commits
