"""The tasks that workers have yet to finish, read from outside their group."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from kafka_retry.core.event import Event
from kafka_retry.core.offsets import Name, Offsets
from kafka_retry.kafka.cluster import Cluster
from kafka_retry.kafka.registry import unframer
from kafka_retry.wire.codec import Undecodable
from kafka_retry.wire.headers import Headers, headers_in
from kafka_retry.wire.records import append_time, handler_id_of, read_task


class Unsettled(NamedTuple):
    event: Event
    headers: Headers
    name: Name
    appended_at: float
    is_paced: bool  # passed over, for a pause or a rate


def read_unsettled(cluster: Cluster) -> Iterator[Unsettled]:
    """From the longest tier down, which is the way that records move."""
    topics, unframe = cluster.settings.topics, unframer(cluster.settings)
    names = sorted(cluster.work_partitions(), key=lambda name: -topics.kind_of(name[0]).delay)
    commits = cluster.commits(cluster.settings.group("workers"), names)
    for _, same_topic in groupby(names, lambda name: name[0]):
        for name, end in cluster.ends(list(same_topic)).items():
            offsets: Offsets[None] = Offsets.of(commits[name])
            for record in cluster.read(name, commits[name].offset, end):
                headers, at, offset = headers_in(record), append_time(record), record.offset()
                passed = offsets.is_passed_over(id := handler_id_of(record, headers), offset)
                if (is_unread := offsets.wants(offset)) or passed:
                    is_paced = not is_unread and offsets.bookmarks[id].is_paced
                    try:
                        event = read_task(
                            record.value(), headers, at, cluster.settings.keyring, unframe
                        )
                    except Undecodable:
                        continue
                    yield Unsettled(event, headers, name, at, is_paced)
