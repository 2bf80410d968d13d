"""How many unsettled records are waiting, and how many overdue: for `status` and the metrics."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from kafka_retry.core.offsets import Name, Offsets
from kafka_retry.kafka.cluster import Cluster


class Progress(NamedTuple):
    """How far the group has got in one partition."""

    end: int  # everything from here on is unread
    unread: Sequence[int]  # and so are these offsets below it
    seen: int  # the other unsettled records: in hand, or passed over
    seen_overdue: int

    @classmethod
    def of(cls, offsets: Offsets[Any], due_in_hand: int = 0) -> Self:
        bookmarks = offsets.bookmarks.values()
        seen = len(offsets.taken) + sum(bookmark.count for bookmark in bookmarks)
        overdue = due_in_hand + sum(each.count for each in bookmarks if not each.is_paced)
        return cls(offsets.end, list(offsets.unread), seen, overdue)


class Backlog(NamedTuple):
    waiting: int
    overdue: int  # ready to run or to move to a shorter tier


def measure(cluster: Cluster, progress: Mapping[Name, Progress], now: float) -> dict[Name, Backlog]:
    """`now` is by the broker's clock. A record is overdue once it has spent its tier's delay."""
    ends, kind_of = cluster.ends(list(progress)), cluster.settings.topics.kind_of
    ready_by = {
        name: now - kind_of(name[0]).delay
        for name, got in progress.items()
        if got.unread or got.end < ends[name]
    }
    first_waiting = ends | cluster.first_after(ready_by, ends)
    backlogs = {}
    for name, got in progress.items():
        edge = first_waiting[name]
        total = got.seen + len(got.unread) + max(ends[name] - got.end, 0)
        overdue = got.seen_overdue + max(edge - got.end, 0) + sum(o < edge for o in got.unread)
        if kind_of(name[0]).has_leases:  # whose attempts are running, not late
            overdue = 0
        backlogs[name] = Backlog(max(total - overdue, 0), overdue)
    return backlogs
