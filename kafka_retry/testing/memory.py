"""Topics in memory, and a driver that connects an engine to them as the Kafka loop does."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from kafka_retry.core.errors import Unavailable
from kafka_retry.core.offsets import Commit
from kafka_retry.wire.entries import read_entry
from kafka_retry.wire.records import Write
from kafka_retry.worker.engine import Engine
from kafka_retry.worker.line import Line
from kafka_retry.worker.partition import Job

_BATCH = 500


@dataclass(frozen=True)
class Stored:
    """A record, with the methods of a consumed message."""

    write: Write
    position: int
    appended_at: float

    def topic(self) -> str:
        return self.write.topic

    def partition(self) -> int:
        return 0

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


class MemoryTopics:
    """One partition a topic. It is also a caller's publisher."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.logs: dict[str, list[Stored]] = defaultdict(list)
        self.down = False  # for callers
        self._clock = clock

    def publish(self, writes: Sequence[Write], deadline: float = 0.0) -> None:
        self.partitions(writes[0].topic, deadline)
        self.append(writes)

    def append(self, writes: Sequence[Write]) -> None:
        for write in writes:
            log = self.logs[write.topic]
            frozen = replace(write, headers=dict(write.headers or {}))
            log.append(Stored(frozen, len(log), self._clock()))

    def publish_later(self, writes: Sequence[Write], promptly: bool = False) -> None:
        self.append(() if self.down else writes)

    def partitions(self, topic: str, deadline: float) -> int:
        if self.down:
            raise Unavailable(f"{topic}: the test has taken Kafka down")
        return 1

    def close(self) -> None:
        pass


class MemoryDriver:
    def __init__(self, engine: Engine, topics: MemoryTopics, control: str) -> None:
        self.engine, self._topics, self._control = engine, topics, control
        self._obeyed = 0
        self._fetching: dict[str, int] = {}  # like a consumer, it moves back only by a seek

    def assign(self, commits: dict[str, Commit], now: float) -> None:
        named = {(topic, 0): commit for topic, commit in commits.items()}
        for partition in self.engine.handover.assign(named, now):
            self._fetching[partition.topic] = partition.offsets.position

    def read(self, now: float) -> bool:
        """One batch from each topic, and the timers. True if there was anything to read."""
        engine, intake = self.engine, self.engine.intake
        intake.to_pause.clear()
        orders = self._topics.logs[self._control][self._obeyed :]
        self._obeyed += len(orders)
        if changes := [c for o in orders if (c := read_entry(o.key(), o.value(), o.appended_at))]:
            engine.obey(changes, now)
        for partition in engine.resume(now):
            self._fetching[partition.topic] = partition.offsets.position
        any_read = False
        for partition in intake.owned():
            if partition.resume_at is None:
                start = self._fetching[partition.topic]
                batch = self._topics.logs[partition.topic][start : start + _BATCH]
                self._fetching[partition.topic] = end = start + len(batch)
                any_read |= bool(batch) and engine.has_room(now)
                engine.read(batch, now)
                if len(batch) < _BATCH:
                    intake.reached_end(Stored(Write(partition.topic, None), end, now), now)
        engine.fire(now)
        return any_read

    def start(self, now: float) -> Iterator[tuple[Line, Job]]:
        """The jobs that an executor would start."""
        for line in [line for line in self.engine.lines if line.ready]:
            while job := line.take(now):
                yield line, job

    def flush(self, count: int | None = None) -> bool:
        """Append and acknowledge the first `count` writes, or all. True if there were any."""
        sent = self.engine.outbound.writes[:count]
        del self.engine.outbound.writes[:count]
        for write, job in sent:
            self._topics.append([write])
            self.engine.outbound.acknowledged(job)
        return bool(sent)
