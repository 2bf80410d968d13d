"""Sending commits, and taking in the broker's answers."""

import time
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from kafka_retry.kafka import clients
from kafka_retry.kafka.groups import Name
from kafka_retry.observe.logs import Throttled, log
from kafka_retry.observe.metrics import ERRORS
from kafka_retry.worker.engine import Engine
from kafka_retry.worker.partition import Checkpoint, Job, Partition

_INTERVAL = 0.5
_RECOMMIT_INTERVAL = 600.0  # quiet partitions too, since commits expire


class Committed(NamedTuple):
    offset: int
    checkpoints: list[Checkpoint]  # as they stood, to audit before anything is deleted


class Commits:
    def __init__(self, namespace: str, engine: Engine, acknowledged: dict[Name, Committed]) -> None:
        """`acknowledged` is kept up to date with the commits that the broker has."""
        self._namespace, self._engine, self._acknowledged = namespace, engine, acknowledged
        self._sent: dict[Name, Committed] = {}
        self._in_flight = False
        self._last_succeeded = True
        self._naming: list[Job] = []  # what the commit in flight clears to start
        self._next_at = self._recommit_at = 0.0
        self._log = Throttled()

    def send_if_due(self, consumer: Consumer) -> None:
        """In the background, and one request at a time."""
        now, awaiting = time.monotonic(), self._engine.watch.awaiting
        if self._in_flight and now < self._next_at + clients.REQUEST_TIMEOUT:
            return
        if now < self._next_at and not (awaiting and self._last_succeeded):
            return
        everything = now >= self._recommit_at
        if everything:
            self._recommit_at = now + _RECOMMIT_INTERVAL
        self._next_at = now + _INTERVAL
        changed = [p for p in self._engine.intake.owned() if p.changed or everything]
        if offsets := self._offsets(changed, leaving=False):
            self._in_flight, self._naming = True, list(awaiting)
            consumer.commit(offsets=offsets, asynchronous=True)

    def send_and_wait(self, consumer: Consumer, partitions: list[Partition], leaving: bool) -> None:
        try:
            if offsets := self._offsets(partitions, leaving):
                self._note(consumer.commit(offsets=offsets, asynchronous=False))
        except KafkaException as error:
            log.warning("cannot commit, so attempts may repeat: %s", clients.describe(error))
            for partition in partitions:
                partition.changed = True

    def on_answer(self, error: KafkaError | None, offsets: list[TopicPartition]) -> None:
        self._in_flight = False
        self._last_succeeded = self._note(offsets, error)
        if self._last_succeeded:
            self._engine.watch.committed(self._naming)
        self._naming = []
        if error and error.code() != KafkaError.REBALANCE_IN_PROGRESS:
            self._log.warning("a commit failed, and will be retried: %s", error.str())

    def _offsets(self, partitions: list[Partition], leaving: bool) -> list[TopicPartition]:
        offsets = []
        for partition in partitions:
            commit = self._engine.handover.commit(partition, leaving, time.time())
            if commit.dropped:
                ERRORS.labels(self._namespace, "commit_overflow").inc()
            self._sent[partition.name] = Committed(commit.offset, partition.checkpoints())
            offsets.append(TopicPartition(*partition.name, commit.offset, commit.metadata))
        return offsets

    def _note(self, answers: list[TopicPartition], error: KafkaError | None = None) -> bool:
        """True if every partition's commit succeeded."""
        for tp in answers:
            if not (error or tp.error):
                if (sent := self._sent[tp.topic, tp.partition]).offset == tp.offset:
                    self._acknowledged[tp.topic, tp.partition] = sent
            elif partition := self._engine.intake.partitions.get((tp.topic, tp.partition)):
                partition.changed = True
        return not (error or any(tp.error for tp in answers))
