"""Connects an engine to a cluster in memory, as the worker's loop does to Kafka."""

from collections.abc import Iterator

from kafka_retry.core.offsets import Name
from kafka_retry.testing.memory import MemoryCluster, Stored
from kafka_retry.wire.entries import Change, changes_in
from kafka_retry.wire.records import Write
from kafka_retry.worker.engine.engine import Engine
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.queue import TaskQueue

_BATCH = 500


class MemoryDriver:
    def __init__(self, engine: Engine, cluster: MemoryCluster) -> None:
        self.engine, self._cluster = engine, cluster
        self._obeyed = 0
        self._fetching: dict[Name, int] = {}  # like a consumer, it moves back only by a seek

    def assign(self, names: list[Name], now: float) -> None:
        commits = self._cluster.commits(self._cluster.settings.group("workers"), names)
        for partition in self.engine.metadata.assign(commits, now, is_new_group=True):
            self._fetching[partition.name] = partition.offsets.position
        self.commit(now)

    def obey(self, now: float) -> list[Change]:
        """Give the engine what is new on the control topic, and return that."""
        orders = self._cluster.logs[self._cluster.settings.topics.control, 0][self._obeyed :]
        self._obeyed += len(orders)
        if changes := list(changes_in(orders)):
            self.engine.obey(changes, now)
        return changes

    def read(self, now: float, most: int = _BATCH) -> bool:
        """One batch from each partition, and the timers. True if there was anything to read."""
        engine, intake = self.engine, self.engine.intake
        intake.take_pauses()
        for partition in engine.resume(now):
            self._fetching[partition.name] = partition.offsets.position
        any_read = False
        for partition in intake.owned():
            if partition.resume_at is None:
                start = self._fetching[name := partition.name]
                batch = self._cluster.logs[name][start : start + most]
                self._fetching[name] = end = start + len(batch)
                if batch:
                    any_read |= engine.has_room()
                    engine.read(batch, now)
                if len(batch) < most and not partition.caught_up:
                    notice = Write(partition.topic, None, partition=partition.number)
                    intake.reached_end(Stored(notice, end, now), now)
        for want in engine.backlogs():
            any_read = True
            for name, bookmark in want.bookmarks.items():
                count = min(max(want.records // len(want.bookmarks), 1), most)
                engine.read_backlog(
                    want, self._cluster.read(name, bookmark.offset, bookmark.offset + count), now
                )
        engine.fire(now)
        return any_read

    def start(self, now: float) -> Iterator[tuple[TaskQueue, Job]]:
        """The jobs that an executor would start."""
        for queue in list(self.engine.queues.active):
            while job := queue.take(now):
                yield queue, job

    def flush(self) -> bool:
        """Append and acknowledge the engine's writes. True if there were any."""
        for write, job in (sent := self.engine.outbound.take()):
            self._cluster.append([write])
            self.engine.outbound.acknowledged(job)
        return bool(sent)

    def commit(self, now: float, leaving: bool = False) -> None:
        engine = self.engine
        for partition in engine.intake.partitions.values() if leaving else engine.intake.owned():
            self._cluster.committed[partition.name] = engine.metadata.commit(
                partition, leaving, now
            )
        engine.poison.committed(engine.poison.awaiting)
