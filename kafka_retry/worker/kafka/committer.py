"""Sending commits, and taking in the broker's answers."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from kafka_retry.core.offsets import Commit, Name
from kafka_retry.kafka import clients
from kafka_retry.observe.logs import Throttled
from kafka_retry.observe.metrics import ERRORS
from kafka_retry.worker.engine.engine import Engine
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.partition import Partition
from kafka_retry.worker.engine.reading import Reading
from kafka_retry.worker.engine.records import SourcePartition, Stage
from kafka_retry.worker.engine.source import Source

_INTERVAL = 0.5
_MOST_UNCOMMITTED = 400  # attempts that have ended, and that a crash would repeat
COMMIT_AFTER = 180
_PATIENCE = 0.25  # after which they count no more, or a slow cluster would starve the handlers


class Committer[P: Partition](ABC):
    _recommit_interval = 600.0  # quiet partitions too, since commits expire

    def __init__(self, namespace: str, engine: Engine, reading: Reading[P]) -> None:
        self._namespace, self._poison, self._reading = namespace, engine.poison, reading
        self._sent: dict[Name, Commit] = {}  # the last of each partition, unless it failed
        self._in_flight = False
        self._sent_at = 0.0  # the oldest request that has had no answer
        self._last_succeeded = True
        self._named: list[Job] = []  # by the commit in flight, for the poison detector
        self._next_at = self._recommit_at = 0.0
        self._log = Throttled()

    def send_if_due(self, consumer: Consumer) -> None:
        """What has changed: in the background, and one request at a time."""
        now = time.monotonic()
        if self._in_flight and now < self._next_at + clients.REQUEST_TIMEOUT:
            return
        partitions = self._reading.partitions
        awaiting = [
            j for j in self._poison.awaiting if partitions.get(j.partition.name) is j.partition
        ]
        is_urgent, owned = self._is_urgent(), self._reading.owned
        if now >= self._next_at or ((awaiting or is_urgent) and self._last_succeeded):
            if now >= self._recommit_at or is_urgent or self._in_flight:  # which has had no answer
                self._recommit_at = now + self._recommit_interval
                self._sent.clear()
            self._next_at = now + _INTERVAL
            self._send(consumer, owned(), awaiting)
        elif self._last_succeeded and self._has_many():
            self._send(consumer, [each for each in owned() if each.offsets.has_changed], [])

    def send_and_wait(self, consumer: Consumer, partitions: list[P], leaving: bool) -> bool:
        """True if the broker has them all."""
        commits = self._commits(partitions, leaving)
        if not commits or (leaving and commits.items() <= self._sent.items()):
            return True
        try:
            answers = consumer.commit(offsets=self._offsets(commits), asynchronous=False)
        except KafkaException as error:
            self._log.warning("cannot commit, so attempts may repeat: %s", clients.describe(error))
            self._sent.clear()
            return False
        return self._take_in(answers)

    def on_answer(self, error: KafkaError | None, offsets: list[TopicPartition]) -> None:
        self._in_flight = False
        self._last_succeeded = self._take_in(offsets, error)
        if self._last_succeeded:
            self._confirmed(self._named)
        self._named = []
        if error and error.code() != KafkaError.REBALANCE_IN_PROGRESS:
            self._log.warning("a commit failed, and will be retried: %s", error.str())

    @abstractmethod
    def _commits(self, partitions: list[P], leaving: bool) -> dict[Name, Commit]: ...

    @abstractmethod
    def _stored(self, name: Name, commit: Commit) -> None: ...

    def _is_urgent(self) -> bool:
        return False

    def _has_many(self) -> bool:
        """Whether so much has been settled that it should not wait for the interval."""
        return False

    def _sending(self) -> None:
        return

    def _confirmed(self, named: list[Job]) -> None:
        self._poison.committed(named)

    def _send(self, consumer: Consumer, partitions: list[P], awaiting: list[Job]) -> None:
        commits = self._commits(partitions, leaving=False)
        self._sending()
        if changed := {n: each for n, each in commits.items() if each != self._sent.get(n)}:
            self._sent_at = self._sent_at if self._in_flight else time.time()
            self._in_flight, self._named = True, awaiting
            consumer.commit(offsets=self._offsets(changed), asynchronous=True)
        else:
            self._confirmed(awaiting)

    def _offsets(self, commits: dict[Name, Commit]) -> list[TopicPartition]:
        self._sent |= commits
        overflows = sum(bool(commit.dropped) for commit in commits.values())
        if overflows:
            ERRORS.labels(self._namespace, "commit_overflow").inc(overflows)
        return [TopicPartition(*name, each.offset, each.metadata) for name, each in commits.items()]

    def _take_in(self, answers: list[TopicPartition], error: KafkaError | None = None) -> bool:
        """True if every partition's commit succeeded."""
        for tp in answers:
            name = tp.topic, tp.partition
            if error or tp.error:
                self._sent.pop(name, None)
            elif (sent := self._sent.get(name)) and sent.offset == tp.offset:
                self._stored(name, sent)
        return not (error or any(tp.error for tp in answers))


class TierCommitter(Committer[Partition]):
    def __init__(
        self, namespace: str, engine: Engine, on_stored: Callable[[Name, Commit], None]
    ) -> None:
        super().__init__(namespace, engine, engine.intake)
        self._metadata, self._on_stored = engine.metadata, on_stored
        self._outbound = engine.outbound
        self._written_when_sent = self._covered = 0  # counts of attempts
        self._lately: deque[tuple[float, int]] = deque()  # when so many had ended

    def allowance(self) -> int:
        """How many more attempts may end before a commit has been acknowledged."""
        lately, ended, now = self._lately, self._outbound.attempts_ended, time.monotonic()
        if ended > (lately[-1][1] if lately else self._covered):
            lately.append((now, ended))
        while lately and (lately[0][0] < now - _PATIENCE or lately[0][1] <= self._covered):
            self._covered = max(self._covered, lately.popleft()[1])
        return _MOST_UNCOMMITTED - (ended - self._covered)

    def is_behind(self) -> bool:
        """Whether something has been settled since the last commit, in any partition in hand."""
        return any(
            name not in self._sent
            or Commit(self._sent[name].offset, self._sent[name].settled) != p.offsets.commit()
            for name, p in self._reading.partitions.items()
        )

    def _commits(self, partitions: list[Partition], leaving: bool) -> dict[Name, Commit]:
        return {p.name: self._metadata.commit(p, leaving, time.time()) for p in partitions}

    def _stored(self, name: Name, commit: Commit) -> None:
        self._on_stored(name, commit)

    def _has_many(self) -> bool:
        written = self._outbound.attempts_written - self._written_when_sent
        return written >= (COMMIT_AFTER if self.allowance() > 0 else 1)

    def _sending(self) -> None:
        self._written_when_sent = self._outbound.attempts_written

    def _confirmed(self, named: list[Job]) -> None:
        super()._confirmed(named)
        self._covered = max(self._covered, self._written_when_sent)


class TopicCommitter(Committer[SourcePartition]):
    """Each answer also shows that the group still counts on us, which order needs to know."""

    def __init__(self, engine: Engine, source: Source) -> None:
        super().__init__(source.settings.namespace, engine, source)
        self._opening = source.opening
        if source.handler.is_ordered:
            self._recommit_interval = source.opening.sure_for / 4

    def _commits(self, partitions: list[SourcePartition], leaving: bool) -> dict[Name, Commit]:
        return self._opening.commits(partitions, leaving)

    def _stored(self, name: Name, commit: Commit) -> None:
        if partition := self._reading.partitions.get(name):
            self._opening.confirmed(partition, commit.offset, self._sent_at)

    def _is_urgent(self) -> bool:
        return any(each.stage is Stage.CONFIRMING for each in self._reading.partitions.values())
