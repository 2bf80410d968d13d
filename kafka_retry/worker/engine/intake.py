"""Reading tiers: which records to take now, when to pause and resume, and the last-second timer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf

from kafka_retry.core.durations import MAX_DELAY
from kafka_retry.core.offsets import Commit, Name
from kafka_retry.core.tiers import LAST_STRETCH, Topics
from kafka_retry.wire.headers import DUE_AT, WAKE_AT, headers_in, read_time
from kafka_retry.wire.records import Record, append_time
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.partition import Ownership, Partition

# A partition pauses at a record that is ready later than this, and resumes when half is left.
READ_AHEAD = 2.0
_TIMER_BYTES = 48 * 1024 * 1024


class Intake:
    def __init__(self, topics: Topics) -> None:
        self.partitions: dict[Name, Partition] = {}
        self.skew = 0.0  # how far the broker's clock is ahead of ours
        self._to_pause: list[Partition] = []
        self._topics = topics
        self._paused: set[Partition] = set()
        self._timers: list[tuple[float, int, Job]] = []
        self._timer_bytes = 0
        self._order = count()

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
        return [self.partitions[name] for name in commits]

    def revoke(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            partition.ownership = Ownership.REVOKED
            partition.resume_at = partition.head_appended_at = None
            self._paused.discard(partition)
        self._to_pause = [partition for partition in self._to_pause if partition in self._paused]

    def owned(self) -> list[Partition]:
        return [p for p in self.partitions.values() if p.ownership is Ownership.OURS]

    def read(self, records: Iterable[Record], now: float) -> Iterator[Job]:
        """Take records. Those that need something done now are yielded; the rest wait."""
        for record in records:
            if not (partition := self.reading(record)):
                continue
            if (epoch := record.leader_epoch()) != partition.leader_epoch:
                partition.leader_epoch = epoch
                partition.checkpoints.keep(partition.offsets.end)
            headers = headers_in(record)
            appended_at = record.timestamp()[1] / 1000
            wake_at = read_time(headers, WAKE_AT if WAKE_AT in headers else DUE_AT) or now
            if wake_at > now + 2 * MAX_DELAY:  # the header is wrong, so the event must say
                wake_at = now
            ready_at = min(wake_at, appended_at - self.skew + partition.kind.delay)
            offsets, offset = partition.offsets, record.offset()
            if (
                ready_at > now + READ_AHEAD
                and offsets.is_open(offset)
                and offset not in offsets.taken
            ):
                offsets.skip_to(offset)
                partition.head_appended_at = appended_at
                self.pause(partition, ready_at - READ_AHEAD / 2)
                continue
            partition.checkpoints.saw(appended_at)
            if not offsets.wants(offset):
                continue
            job = Job(
                partition, offset, record.key(), record.value(), headers, appended_at, wake_at
            )
            offsets.taken[offset] = job
            partition.caught_up = False
            fire_at = wake_at if wake_at - max(ready_at, now) <= LAST_STRETCH else ready_at
            if fire_at <= now:
                yield job
                continue
            heappush(self._timers, (fire_at, next(self._order), job))
            self._timer_bytes += job.size
            if self._timer_bytes > _TIMER_BYTES:
                self.pause(partition, fire_at)

    def reading(self, record: Record) -> Partition | None:
        """The record's partition, unless its records are being passed over to be read again."""
        partition = self.partitions.get((record.topic(), record.partition()))
        if partition and partition.resume_at is None and partition.ownership is Ownership.OURS:
            return partition
        return None

    def doubt(self, partition: Partition, until: float) -> None:
        partition.doubt_until = until

    def deleted_below(self, partition: Partition, start: int) -> None:
        partition.offsets.skip_to(start)

    def reopen(self, partition: Partition, offsets: Iterable[int]) -> None:
        partition.offsets.reopen(offsets)
        self.pause(partition, -inf)

    def reached_end(self, record: Record, now: float) -> None:
        """`record` is the consumer's notice, whose offset is the end of the partition."""
        if partition := self.reading(record):
            if record.offset() > partition.offsets.end:  # past a transaction's marker
                partition.checkpoints.keep(partition.offsets.end)
                partition.checkpoints.saw(now + self.skew + 1)
            partition.offsets.skip_to(record.offset())
            partition.caught_up = True

    def decline(self, records: Iterable[Record]) -> None:
        """Leave records in Kafka, to be read again as soon as there is room."""
        for record in records:
            if partition := self.reading(record):
                partition.head_appended_at = append_time(record)
                self.pause(partition, -inf)

    def pause(self, partition: Partition, until: float) -> None:
        partition.resume_at = until
        self._paused.add(partition)
        self._to_pause.append(partition)

    def take_pauses(self) -> list[Partition]:
        """Those that the driver has yet to pause."""
        taken, self._to_pause = self._to_pause, []
        return taken

    def resume(self, now: float) -> list[Partition]:
        """The partitions whose pause is over. Each is to be read from its offsets' `position`."""
        resumed = [p for p in self._paused if p.resume_at is not None and p.resume_at <= now]
        for partition in resumed:
            partition.resume_at = partition.head_appended_at = None
            partition.caught_up = False
            self._paused.remove(partition)
        return resumed

    def fire(self, now: float) -> Iterator[Job]:
        timers = self._timers
        while timers and timers[0][0] <= now:
            job = heappop(timers)[2]
            self._timer_bytes -= job.size
            yield job

    def withdraw(self, unwanted: Callable[[Job], bool]) -> list[Job]:
        withdrawn = [job for _, _, job in self._timers if unwanted(job)]
        self._timers = [timer for timer in self._timers if not unwanted(timer[2])]
        heapify(self._timers)
        self._timer_bytes -= sum(job.size for job in withdrawn)
        return withdrawn

    def release(self, jobs: Iterable[Job]) -> None:
        """Leave jobs unsettled in Kafka, and go back for them: if the reading went on, their
        offsets would be taken for gaps in the log."""
        offsets = defaultdict(list)
        for job in jobs:
            offsets[job.partition].append(job.offset)
        for partition, released in offsets.items():
            partition.offsets.release(released)
            if partition.ownership is Ownership.OURS:
                self.pause(partition, -inf)

    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else inf

    def next_resume(self) -> float:
        return min((p.resume_at for p in self._paused if p.resume_at is not None), default=inf)

    def exhausted(self, now: float) -> bool:
        """Whether all that is ready by `now` has been read and fired."""
        return min(self.next_timer(), self.next_resume()) > now and all(
            partition.caught_up or partition in self._paused for partition in self.owned()
        )

    def saw_append(self, appended_at: float, sent_at: float, acknowledged_at: float) -> None:
        """Learn the broker's clock: it stamped one of our writes between those two times."""
        earliest, latest = appended_at - acknowledged_at, appended_at + 0.001 - sent_at
        self.skew = min(max(self.skew, earliest), latest)
