"""A cluster in memory, for the testing helper and the simulation."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from zlib import crc32

from kafka_retry.core.clock import Clock
from kafka_retry.core.errors import Unavailable
from kafka_retry.core.offsets import Commit, Name
from kafka_retry.kafka.transactor import TakenOver
from kafka_retry.settings import Settings
from kafka_retry.wire.records import Write, append_time


@dataclass(frozen=True)
class Stored:
    """A record, with the methods of a consumed message."""

    write: Write
    position: int
    appended_at: float

    def topic(self) -> str:
        return self.write.topic

    def partition(self) -> int:
        return self.write.partition

    def offset(self) -> int:
        return self.position

    def timestamp(self) -> tuple[int, int]:
        return 2, int(self.appended_at * 1000)

    def leader_epoch(self) -> int:
        return 0

    def key(self) -> bytes | None:
        return self.write.key

    def value(self) -> bytes | None:
        return self.write.value

    def headers(self) -> list[tuple[str, bytes | None]]:
        return list((self.write.headers or {}).items())


class MemoryCluster:
    """It keeps every record. `kafka.cluster.Cluster` describes the methods."""

    def __init__(self, settings: Settings, clock: Clock, partitions: int = 1) -> None:
        self.settings, self.now, self.sleep = settings, clock.now, clock.sleep
        self.logs: dict[Name, list[Stored]] = defaultdict(list)
        self.committed: dict[str, dict[Name, Commit]] = defaultdict(dict)  # by group
        self._partitions = partitions
        self._turns = count()
        self._transactor: _Transactor | None = None

    def partitions(self, topic: str) -> list[Name]:
        many = 1 if topic == self.settings.topics.control else self._partitions
        return [(topic, number) for number in range(many)]

    def work_partitions(self) -> list[Name]:
        topics = self.settings.topics
        work = topics.inbox, *topics.tiers, topics.replay, topics.leases
        return [name for topic in work for name in self.partitions(topic)]

    def ends(self, names: list[Name]) -> dict[Name, int]:
        return {name: len(self.logs[name]) for name in names}

    def first_after(self, times: dict[Name, float], ends: dict[Name, int]) -> dict[Name, int]:
        return {name: bisect_left(self.logs[name], t, key=append_time) for name, t in times.items()}

    def commits(self, group: str, names: list[Name]) -> dict[Name, Commit]:
        return {name: self.committed[group].get(name, Commit(0)) for name in names}

    def read(self, name: Name, start: int, end: int) -> Iterator[Stored]:
        return iter(self.logs[name][start:end])

    def publish(self, writes: Iterable[Write]) -> None:
        self.append(writes)

    def append(self, writes: Iterable[Write]) -> None:
        for write in writes:
            names = self.partitions(write.topic)
            chosen = crc32(write.key) if write.key else next(self._turns)
            name = names[write.partition if write.partition >= 0 else chosen % len(names)]
            frozen = replace(write, headers=dict(write.headers or {}), partition=name[1])
            self.logs[name].append(Stored(frozen, len(self.logs[name]), self.now()))

    def transactor(self) -> _Transactor:
        self._transactor = _Transactor(self)
        return self._transactor


@dataclass
class _Transactor:
    cluster: MemoryCluster

    def commit(self, writes: Sequence[Write]) -> None:
        if self.cluster._transactor is not self:
            raise TakenOver("another order has taken over")
        self.cluster.append(writes)


class MemoryPublisher:
    """A caller's way to the cluster, which a test can cut."""

    def __init__(self, cluster: MemoryCluster) -> None:
        self.down = False
        self._cluster = cluster

    def publish(self, writes: Sequence[Write], deadline: float) -> None:
        self.partitions(writes[0].topic, deadline)
        self._cluster.append(writes)

    def publish_later(self, writes: Sequence[Write], promptly: bool = False) -> None:
        self._cluster.append(() if self.down else writes)

    def partitions(self, topic: str, deadline: float) -> int:
        if self.down:
            raise Unavailable(f"{topic}: the test has taken Kafka down")
        return len(self._cluster.partitions(topic))

    def close(self) -> None:
        pass
