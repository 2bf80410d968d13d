"""Sending commits, and taking in the broker's answers."""

import time
from collections.abc import Callable

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from kafka_retry.core.offsets import Commit, Name
from kafka_retry.kafka import clients
from kafka_retry.observe.logs import Throttled, log
from kafka_retry.observe.metrics import ERRORS
from kafka_retry.worker.engine.engine import Engine
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.partition import Partition

_INTERVAL = 0.5
_RECOMMIT_INTERVAL = 600.0  # quiet partitions too, since commits expire


class Committer:
    def __init__(
        self, namespace: str, engine: Engine, on_stored: Callable[[Name, Commit], None]
    ) -> None:
        self._namespace, self._engine, self._on_stored = namespace, engine, on_stored
        self._sent: dict[Name, Commit] = {}  # the last of each partition, unless it failed
        self._in_flight = False
        self._last_succeeded = True
        self._named: list[Job] = []  # by the commit in flight, for the poison detector
        self._next_at = self._recommit_at = 0.0
        self._log = Throttled()

    def send_if_due(self, consumer: Consumer) -> None:
        """What has changed: in the background, and one request at a time."""
        now, awaiting = time.monotonic(), self._engine.poison.awaiting
        if self._in_flight and now < self._next_at + clients.REQUEST_TIMEOUT:
            return
        if now < self._next_at and not (awaiting and self._last_succeeded):
            return
        if now >= self._recommit_at or self._in_flight:  # which has had no answer
            self._recommit_at = now + _RECOMMIT_INTERVAL
            self._sent.clear()
        self._next_at = now + _INTERVAL
        commits = self._commits(self._engine.intake.owned(), leaving=False)
        if changed := {
            name: each for name, each in commits.items() if each != self._sent.get(name)
        }:
            self._in_flight, self._named = True, list(awaiting)
            consumer.commit(offsets=self._offsets(changed), asynchronous=True)
        else:
            self._engine.poison.committed(awaiting)

    def send_and_wait(self, consumer: Consumer, partitions: list[Partition], leaving: bool) -> None:
        try:
            if offsets := self._offsets(self._commits(partitions, leaving)):
                self._take_in(consumer.commit(offsets=offsets, asynchronous=False))
        except KafkaException as error:
            log.warning("cannot commit, so attempts may repeat: %s", clients.describe(error))
            self._sent.clear()

    def is_behind(self) -> bool:
        """Whether something has been settled since the last commit, in any partition in hand."""
        return any(
            name not in self._sent
            or Commit(self._sent[name].offset, self._sent[name].settled) != p.offsets.commit()
            for name, p in self._engine.intake.partitions.items()
        )

    def on_answer(self, error: KafkaError | None, offsets: list[TopicPartition]) -> None:
        self._in_flight = False
        self._last_succeeded = self._take_in(offsets, error)
        if self._last_succeeded:
            self._engine.poison.committed(self._named)
        self._named = []
        if error and error.code() != KafkaError.REBALANCE_IN_PROGRESS:
            self._log.warning("a commit failed, and will be retried: %s", error.str())

    def _commits(self, partitions: list[Partition], leaving: bool) -> dict[Name, Commit]:
        return {p.name: self._engine.metadata.commit(p, leaving, time.time()) for p in partitions}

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
                self._on_stored(name, sent)
        return not (error or any(tp.error for tp in answers))
