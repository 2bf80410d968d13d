"""Connects an engine to a cluster in memory, as the worker's loop does to Kafka."""

from collections.abc import Iterator, Mapping
from typing import Any

from kafka_retry.core.offsets import Name
from kafka_retry.testing.memory import MemoryCluster, Stored
from kafka_retry.wire.entries import Change, changes_in
from kafka_retry.wire.records import Write
from kafka_retry.worker.engine.engine import Engine
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.queue import TaskQueue
from kafka_retry.worker.engine.records import RecordJob, SourcePartition, Stage
from kafka_retry.worker.engine.source import Source

_BATCH = 500
SURE_FOR = 3.0


class MemoryDriver:
    def __init__(self, engine: Engine, cluster: MemoryCluster) -> None:
        self.engine, self._cluster = engine, cluster
        self._obeyed, self._group = 0, cluster.settings.group("workers")
        self.topics: list[MemoryTopics] = []
        self._fetching: dict[Name, int] = {}  # like a consumer, it moves back only by a seek

    def assign(self, names: list[Name], now: float) -> None:
        commits = self._cluster.commits(self._group, names)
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
            commit = engine.metadata.commit(partition, leaving, now)
            self._cluster.committed[self._group][partition.name] = commit
        named = [job for job in engine.poison.awaiting if type(job) is not RecordJob]
        engine.poison.committed(named)

    def consume(self, name: str, declared: Mapping[str, Any]) -> MemoryTopics:
        source = self.engine.add_source(name, declared, SURE_FOR)
        self.topics.append(MemoryTopics(source, self._cluster))
        return self.topics[-1]


class MemoryTopics:
    """The same for one handler's topics, as its consumer does."""

    def __init__(self, source: Source, cluster: MemoryCluster) -> None:
        self.source, self._cluster = source, cluster
        self._fetching: dict[Name, int] = {}

    def assign(self, names: list[Name], now: float) -> None:
        committed = self._cluster.committed[self.source.group]
        self.source.assign({name: committed.get(name) for name in names}, now)

    def read(self, now: float, most: int = _BATCH) -> bool:
        source, logs, any_read = self.source, self._cluster.logs, False
        source.take_pauses()
        for partition in source.owned():
            any_read |= partition.stage is Stage.LOCATING
            source.opening.located(partition, 0, len(logs[partition.name]), now)
        for partition in source.resume(now):
            self._fetching[partition.name] = partition.offsets.position
        for partition in source.owned():
            if partition.resume_at is None and source.room > 0:
                start = self._fetching[name := partition.name]
                batch = logs[name][start : start + min(most, source.room)]
                self._fetching[name] += len(batch)
                source.read(batch, now)
                any_read |= bool(batch)
        return any_read

    def commit(self, partitions: list[SourcePartition], now: float, leaving: bool = False) -> bool:
        """True if that let one start."""
        opening, poison = self.source.opening, self.source.turns.poison
        was_shut = [each for each in partitions if each.sure_until <= now]
        commits = opening.commits(partitions, leaving)
        self._cluster.committed[self.source.group] |= commits
        for name, commit in commits.items():
            opening.confirmed(self.source.partitions[name], commit.offset, now)
        poison.committed([job for job in poison.awaiting if job.partition in partitions])
        return any(each.sure_until > now for each in was_shut)
