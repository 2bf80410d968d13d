"""A consumer's partitions: which are ours, and when each pauses and resumes."""

from collections import defaultdict
from collections.abc import Iterable
from math import inf
from typing import Any

from kafka_retry.core.offsets import Name
from kafka_retry.wire.records import Record, append_time
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.partition import Ownership, Partition


class Reading[P: Partition]:
    def __init__(self) -> None:
        self.partitions: dict[Name, P] = {}
        self._paused: set[P] = set()
        self._to_pause: list[P] = []

    def owned(self) -> list[P]:
        return [p for p in self.partitions.values() if p.ownership is Ownership.OURS]

    def revoke(self, partitions: Iterable[P]) -> None:
        for partition in partitions:
            partition.ownership = Ownership.REVOKED
            partition.resume_at = partition.head_appended_at = None
            self._paused.discard(partition)
        self._to_pause = [partition for partition in self._to_pause if partition in self._paused]

    def reading(self, record: Record) -> P | None:
        """The record's partition, unless its records are being passed over to be read again."""
        partition = self.partitions.get((record.topic(), record.partition()))
        if partition and partition.resume_at is None and partition.ownership is Ownership.OURS:
            return partition
        return None

    def reached_end(self, record: Record, now: float) -> None:
        """`record` is the consumer's notice, whose offset is the end of the partition.

        That carries the commit past a transaction's marker, and what compaction has removed.
        """
        if partition := self.reading(record):
            partition.offsets.skip_to(record.offset())
            partition.caught_up = True

    def decline(self, records: Iterable[Record]) -> None:
        """Leave records in Kafka, to be read again as soon as there is room."""
        for record in records:
            if partition := self.reading(record):
                partition.head_appended_at = append_time(record)
                self.pause(partition, -inf)

    def pause(self, partition: P, until: float) -> None:
        partition.resume_at = until
        self._paused.add(partition)
        self._to_pause.append(partition)

    def take_pauses(self) -> list[P]:
        """Those that the driver has yet to pause."""
        taken, self._to_pause = self._to_pause, []
        return taken

    def resume(self, now: float) -> list[P]:
        """The partitions whose pause is over. Each is to be read from its offsets' `position`."""
        resumed = [p for p in self._paused if p.resume_at is not None and p.resume_at <= now]
        for partition in resumed:
            partition.resume_at = partition.head_appended_at = None
            partition.caught_up = False
            self._paused.remove(partition)
        return resumed

    def release(self, jobs: Iterable[Job]) -> None:
        """Leave jobs unsettled in Kafka, and go back for them: if the reading went on, their
        offsets would be taken for gaps in the log."""
        offsets: dict[Any, list[int]] = defaultdict(list)
        for job in jobs:
            offsets[job.partition].append(job.offset)
        for partition, released in offsets.items():
            partition.offsets.release(released)
            if partition.ownership is Ownership.OURS:
                self.pause(partition, -inf)

    def next_resume(self) -> float:
        return min((p.resume_at for p in self._paused if p.resume_at is not None), default=inf)
