"""When to go back for the records of a handler that has fallen behind, and how many to read."""

from typing import NamedTuple

from kafka_retry.core.bookmarks import Bookmark
from kafka_retry.core.offsets import Name
from kafka_retry.worker.engine.intake import Intake
from kafka_retry.worker.engine.partition import Partition
from kafka_retry.worker.engine.queues import Queues

_BATCH = 500
# A bookmark holds back the commit, and so the trimming. Its records are moved to the end of the
# log when it has done that for long, or for many more settled records than it covers.
_MOVE_AFTER = 1800.0
_SOONEST_MOVE = 10.0
_SETTLED_FOR_EACH, _FEWEST_SETTLED = 4, 1000


class Want(NamedTuple):
    handler_id: int
    bookmarks: dict[Name, Bookmark]
    records: int


class Backlogs:
    def __init__(self, intake: Intake, queues: Queues) -> None:
        self._intake, self._queues = intake, queues

    def wants(self) -> list[Want]:
        found = []
        for id, bookmarks in self._intake.bookmarks().items():
            if moving := {p.name: b for p, b in bookmarks.items() if b.offset <= b.move_until}:
                left = max(b.move_until - b.offset + 1 for b in moving.values())
                found.append(Want(id, moving, min(left, _BATCH)))
            elif id not in self._intake.timers.full_handlers and (room := self._queues.room(id)):
                found.append(Want(id, {p.name: b for p, b in bookmarks.items()}, min(room, _BATCH)))
        return found

    def any_to_run(self) -> bool:
        """Whether a worker that runs what is due must wait for one."""
        return any(map(self._queues.will_have_room, self._intake.bookmarks()))

    def review(self, now: float, may_move: bool) -> None:
        for id, bookmarks in self._intake.bookmarks().items():
            for partition, bookmark in bookmarks.items():
                bookmark.is_paced = self._queues.is_paced(id)
                is_moving = bookmark.offset <= bookmark.move_until
                if may_move and not is_moving and _holds_back(partition, bookmark, now):
                    bookmark.move_until, bookmark.since = bookmark.last, now


def _holds_back(partition: Partition, bookmark: Bookmark, now: float) -> bool:
    ready_at = bookmark.head_appended_at + partition.kind.delay
    waited = now - max(bookmark.since, ready_at)
    unsettled = sum(each.count for each in partition.offsets.bookmarks.values())
    settled = partition.offsets.end - bookmark.offset - unsettled
    too_many = settled > max(_SETTLED_FOR_EACH * bookmark.count, _FEWEST_SETTLED)
    return waited > (_SOONEST_MOVE if too_many else _MOVE_AFTER)
