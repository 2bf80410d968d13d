"""Copies of commits, on the control topic, for when the group's own are deleted or expire.

Trimming stops at a partition's oldest unsettled record, so all that finished after it would run
again. An old copy is still true, since a record that is settled stays so.
"""

from kafka_retry.core.control import SPARE, Control
from kafka_retry.core.offsets import Commit, Name
from kafka_retry.core.tiers import Topics
from kafka_retry.wire.entries import put
from kafka_retry.wire.records import Write
from kafka_retry.worker.recovery.metadata import checkpoints_in


def spare_write(topics: Topics, name: Name, commit: Commit, cluster_id: str, by: str) -> Write:
    key = SPARE, name[0], str(name[1])
    return put(topics, key, [cluster_id, commit.offset, commit.metadata], by)


def spare_commit(control: Control, name: Name) -> tuple[str, Commit] | None:
    """With its cluster, since a mirror has other offsets. Its checkpoints show up a topic that was
    made anew."""
    entry = control.all(SPARE).get((name[0], str(name[1])))
    match entry and entry.value:
        case [str(cluster_id), int(offset), str(metadata)]:
            commit = Commit(offset, metadata)
            return (cluster_id, commit) if checkpoints_in(commit) else None
    return None
