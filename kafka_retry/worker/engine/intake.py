"""Reading tiers: which records to take now, which to pass over, and when to pause and resume."""

from collections.abc import Iterable, Iterator, Mapping, Set
from math import inf

from kafka_retry.core.bookmarks import MOST_BOOKMARKS, Bookmark
from kafka_retry.core.durations import MAX_DELAY
from kafka_retry.core.offsets import Commit, Name
from kafka_retry.core.tiers import BROKER_TICK, LAST_STRETCH, Topics
from kafka_retry.wire.headers import DUE_AT, WAKE_AT, Headers, headers_in, read_time
from kafka_retry.wire.records import Record, append_time, handler_id_of
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.partition import Ownership, Partition
from kafka_retry.worker.engine.reading import Reading
from kafka_retry.worker.engine.timers import Timers

# A partition pauses at a record that is ready later than this, and resumes when half is left.
READ_AHEAD = 2.0
_MOST_IN_HAND = 100_000
_WORTH_A_SEEK = 5000  # settled records


class Intake(Reading[Partition]):
    def __init__(self, topics: Topics, full: Set[int]) -> None:
        """`full` is kept up to date with the ids of the handlers that have no room."""
        super().__init__()
        self.skew = 0.0  # how far the broker's clock is ahead of ours
        self._least_skew = inf  # that our writes allow, once there has been one
        self._topics = topics
        self.timers = Timers()
        self.passed_over = 0  # records, ever
        self._full = full
        self._behind: set[int] = set()  # with a bookmark, whose new records must not jump the queue

    def assign(self, commits: dict[Name, Commit]) -> list[Partition]:
        """Own these partitions. Each is to be read, unpaused, from its offsets' `position`."""
        for name, partition in list(self.partitions.items()):
            if partition.ownership is Ownership.REVOKED and name not in commits:
                partition.ownership = Ownership.GONE
                del self.partitions[name]
        for name, commit in commits.items():
            if name not in self.partitions:
                self.partitions[name] = Partition(name, self._topics.kind_of(name[0]))
            partition = self.partitions[name]
            partition.ownership = Ownership.OURS
            partition.caught_up = False
            partition.offsets.merge(commit)
        self._find_behind()
        return [self.partitions[name] for name in commits]

    def read(self, records: Iterable[Record], now: float) -> Iterator[Job]:
        """Take records. Those that need something done now are yielded; the rest wait."""
        behind, full, full_timers = self._behind, self._full, self.timers.full_handlers
        for record in records:
            if not (partition := self.reading(record)):
                continue
            offsets, offset = partition.offsets, record.offset()
            if (epoch := record.leader_epoch()) != partition.leader_epoch:
                partition.leader_epoch = epoch
                partition.checkpoints.keep(offsets.end)
            headers = headers_in(record)
            appended_at = record.timestamp()[1] / 1000
            ready_at = appended_at - self.skew + partition.kind.delay
            if ready_at > now + READ_AHEAD and self._pauses_at(partition, record, headers, now):
                continue
            partition.checkpoints.saw(appended_at)
            id = 0 if partition.kind.has_leases else handler_id_of(record, headers)
            must_wait = id in behind or id in full or id in full_timers
            if offset < offsets.end:
                if not self._wants_again(partition, id, offset):
                    self.passed_over += 1
                    continue
                must_wait = False  # an earlier owner had room for it
            else:
                offsets.wants(offset)
                partition.caught_up = False
                if must_wait and self._pass_over(partition, id, offset, appended_at, now):
                    continue
            if job := self._take(partition, record, headers, id, must_wait, now):
                yield job

    def read_backlog(
        self, id: int, bookmarks: Mapping[Name, Bookmark], records: Iterable[Record], now: float
    ) -> Iterator[Job]:
        """Take the handler's own, of records that were read in order from these bookmarks.

        An end-of-partition notice may be among them, as a record with no timestamp.
        """
        for record in records:
            partition = self.partitions.get(name := (record.topic(), record.partition()))
            bookmark, offset = bookmarks.get(name), record.offset()
            if not (partition and bookmark and self._is_current(partition, id, bookmark)):
                continue
            kind, millis = record.timestamp()
            if kind and bookmark.offset <= offset <= bookmark.last:
                bookmark.head_appended_at, headers = millis / 1000, headers_in(record)
                if handler_id_of(record, headers) == id and offset not in partition.offsets.taken:
                    bookmark.count = max(bookmark.count - 1, 0)
                    must_move = offset <= bookmark.move_until
                    if job := self._take(partition, record, headers, id, False, now, must_move):
                        yield job
            bookmark.offset = max(bookmark.offset, offset + bool(kind))
            if bookmark.offset > bookmark.last:
                del partition.offsets.bookmarks[id]
                self._find_behind()

    def bookmarks(self) -> dict[int, dict[Partition, Bookmark]]:
        """Of each handler that is behind."""
        found: dict[int, dict[Partition, Bookmark]] = {}
        for partition in self.owned() if self._behind else ():
            for id, bookmark in partition.offsets.bookmarks.items():
                found.setdefault(id, {})[partition] = bookmark
        return found

    def is_behind(self, id: int) -> bool:
        return id in self._behind or id in self._full

    def doubt(self, partition: Partition, until: float) -> None:
        partition.doubt_until = until

    def deleted_below(self, partition: Partition, start: int) -> None:
        partition.offsets.skip_to(start)

    def deleted_from_backlog(self, name: Name, id: int, start: int) -> int:
        """The log now begins at `start`. Returns how many of the handler's records may be gone."""
        partition = self.partitions.get(name)
        if not partition or not (bookmark := partition.offsets.bookmarks.get(id)):
            return 0
        deleted = min(max(start - bookmark.offset, 0), bookmark.count)
        bookmark.offset, bookmark.count = max(start, bookmark.offset), bookmark.count - deleted
        return deleted

    def take_up_to(self, partition: Partition, last: int) -> None:
        """Pass over none of these records. An earlier owner has had them in hand."""
        if 0 < len(known := range(partition.offsets.end, last + 1)) <= _MOST_IN_HAND:
            partition.offsets.reopen(known)
            partition.offsets.end = known.stop

    def reopen(self, partition: Partition, offsets: Iterable[int]) -> None:
        partition.offsets.reopen(offsets)
        self.pause(partition, -inf)

    def reached_end(self, record: Record, now: float) -> None:
        partition = self.reading(record)
        if partition and record.offset() > partition.offsets.end:  # past a transaction's marker
            partition.checkpoints.keep(partition.offsets.end)
            partition.checkpoints.saw(now + self.skew + 1)
        super().reached_end(record, now)

    def exhausted(self, now: float) -> bool:
        """Whether all that is ready by `now` has been read and fired."""
        return min(self.timers.next_at(), self.next_resume()) > now and all(
            partition.caught_up or partition in self._paused for partition in self.owned()
        )

    def saw_append(self, appended_at: float, sent_at: float, acknowledged_at: float) -> None:
        """Learn the broker's clock: it stamped one of our writes between those two times."""
        earliest, latest = appended_at - acknowledged_at, appended_at + BROKER_TICK - sent_at
        self.skew = min(max(self.skew, earliest), latest)
        has_changed = self._least_skew > latest
        self._least_skew = earliest if has_changed else max(self._least_skew, earliest)

    def latest_time_of(self, appended_at: float) -> float:
        """By our clock. `skew` may be too high by a write's latency, and make a retry early."""
        return appended_at + BROKER_TICK - min(self.skew, self._least_skew)

    def _pauses_at(
        self, partition: Partition, record: Record, headers: Headers, now: float
    ) -> bool:
        """Pause if the record is not nearly ready, and is still to be run."""
        offsets, offset, appended_at = partition.offsets, record.offset(), append_time(record)
        ready_at = min(_wake_at(headers, now), appended_at - self.skew + partition.kind.delay)
        if ready_at <= now + READ_AHEAD or not offsets.is_open(offset) or offset in offsets.taken:
            return False
        offsets.skip_to(offset)
        partition.head_appended_at = appended_at
        self.pause(partition, ready_at - READ_AHEAD / 2)
        return True

    def _wants_again(self, partition: Partition, id: int, offset: int) -> bool:
        """For a record below the end, which the reading has gone back to."""
        offsets = partition.offsets
        if offsets.wants(offset):
            return offset not in offsets.taken and not offsets.is_passed_over(id, offset)
        if offsets.position > offset + _WORTH_A_SEEK:
            self.pause(partition, -inf)
        return False

    def _pass_over(
        self, partition: Partition, id: int, offset: int, appended_at: float, now: float
    ) -> bool:
        """False if the partition can have no more bookmarks."""
        bookmarks = partition.offsets.bookmarks
        if bookmark := bookmarks.get(id):
            bookmark.last = offset
            bookmark.count += 1
        elif len(bookmarks) < MOST_BOOKMARKS:
            bookmarks[id] = Bookmark(offset, offset, 1, now, head_appended_at=appended_at)
            self._behind.add(id)
        else:
            return False
        self.passed_over += 1
        return True

    def _take(
        self,
        partition: Partition,
        record: Record,
        headers: Headers,
        id: int,
        is_excess: bool,
        now: float,
        must_move: bool = False,
    ) -> Job | None:
        """None if it now waits on a timer."""
        offset, appended_at = record.offset(), record.timestamp()[1] / 1000
        wake_at = _wake_at(headers, now)
        job = Job(partition, offset, record.key(), record.value(), headers, appended_at, wake_at)
        job.handler_id, job.is_excess, job.must_move = id, is_excess, must_move
        partition.offsets.take(offset, job)
        if wake_at <= now:
            return job
        ready_at = min(wake_at, appended_at - self.skew + partition.kind.delay)
        fire_at = wake_at if wake_at - max(ready_at, now) <= LAST_STRETCH else ready_at
        if fire_at <= now:
            return job
        self.timers.add(job, fire_at)
        if self.timers.is_full:
            self.pause(partition, fire_at)
        return None

    def _is_current(self, partition: Partition, id: int, bookmark: Bookmark) -> bool:
        """A newer bookmark may lie below where the reading of this one has got to."""
        is_ours = partition.ownership is Ownership.OURS
        return is_ours and partition.offsets.bookmarks.get(id) is bookmark

    def _find_behind(self) -> None:
        self._behind.clear()
        self._behind.update(id for p in self.partitions.values() for id in p.offsets.bookmarks)


def _wake_at(headers: Headers, now: float) -> float:
    wake_at = read_time(headers, WAKE_AT if WAKE_AT in headers else DUE_AT) or now
    return now if wake_at > now + 2 * MAX_DELAY else wake_at  # a wrong header: the event must say
