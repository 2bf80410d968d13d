"""Writes to quiet partitions. Only a write closes a segment, and Kafka keeps an open one."""

from kafka_retry.core.control import SWEPT
from kafka_retry.core.event import SUCCEEDED
from kafka_retry.handlers.diagnostics import host
from kafka_retry.kafka.cluster import KafkaCluster
from kafka_retry.wire.codec import encode
from kafka_retry.wire.entries import put
from kafka_retry.wire.headers import headers_of
from kafka_retry.wire.records import Write, key_note


def sweep(cluster: KafkaCluster, is_first: bool, now: float) -> None:
    """The first only starts the clock."""
    settings, topics = cluster.settings, cluster.settings.topics
    if not is_first:
        names = cluster.work_partitions()
        starts, ends = cluster.starts(names), cluster.ends(names)
        note = key_note("", "", SUCCEEDED, now, now)  # which concerns no handler
        value, headers = encode(note, settings.keyring), headers_of(note)
        trimmed = [name for name in names if 0 < starts[name] == ends[name]]
        cluster.publish(Write(topic, value, None, headers, number) for topic, number in trimmed)
        letters = cluster.ends(cluster.partitions(topics.dlt))
        cluster.publish(
            Write(topics.dlt, None, b"sweep", None, n) for (_, n), end in letters.items() if end
        )
    cluster.publish([put(topics, (SWEPT,), True, host())])
