"""The tasks that `status` counts, one by one."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from kafka_retry.core.control import Control
from kafka_retry.core.event import Event, is_task
from kafka_retry.kafka.cluster import Cluster
from kafka_retry.kafka.unsettled import read_unsettled
from kafka_retry.operate.names import complete
from kafka_retry.wire.headers import HELD_BECAUSE, HELD_SINCE, read_text

MOST_READ = 200_000


class Open(NamedTuple):
    event: Event  # under its handler's present name
    topic: str
    is_overdue: bool
    held_because: str | None
    counts: bool  # not if it is cancelled, superseded, no task, or a second record of one


def open_records(cluster: Cluster, control: Control) -> Iterator[Open]:
    """The first `MOST_READ` of the unsettled ones."""
    now, kind_of = cluster.now(), cluster.settings.topics.kind_of
    # Until the next commit, a task that has just moved is unsettled in both places.
    counted: set[str] = set()
    for task, headers, (topic, _), at, is_paced in islice(read_unsettled(cluster), MOST_READ):
        complete(control, task)
        is_open, kind = is_task(task) and not control.is_marked(task), kind_of(topic)
        counts = is_open and task["task_id"] not in counted
        counted.update([task["task_id"]] * counts)
        task["handler"] = control.names(task["handler"])[0]
        is_overdue = at + kind.delay <= now and not (is_paced or kind.has_leases)
        is_held = is_open and HELD_SINCE in headers
        yield Open(
            task, topic, is_overdue, read_text(headers, HELD_BECAUSE) if is_held else None, counts
        )
