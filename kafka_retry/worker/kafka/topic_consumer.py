"""The consumer of one handler's topics, in that handler's own group."""

import time
from functools import partial

from confluent_kafka import Message

from kafka_retry.core.offsets import Commit, Name
from kafka_retry.kafka import clients
from kafka_retry.observe.logs import log
from kafka_retry.worker.engine.engine import Engine
from kafka_retry.worker.engine.records import SourcePartition, Stage
from kafka_retry.worker.engine.source import Source
from kafka_retry.worker.kafka.committer import TopicCommitter
from kafka_retry.worker.kafka.member import REVOKE_WAIT, Member, Pump, Seat

_BATCH = 1000
_POLL_INTERVAL = 0.1  # even with no room, to stay in the group and hear of commits
_LONGEST_BLOCKING = 60.0  # of running keys, while the database is down
_TUNING = {
    "max.partition.fetch.bytes": 256 * 1024,
    "fetch.max.bytes": 1024 * 1024,
    "fetch.queue.backoff.ms": 5,
}


class TopicConsumer(Member[SourcePartition]):
    def __init__(
        self, engine: Engine, source: Source, pump: Pump, spare_after: float, seat: Seat | None
    ) -> None:
        settings, committer = source.settings, TopicCommitter(engine, source)
        tuning = _TUNING | {"group.id": source.group}
        super().__init__(
            clients.marked_as_ours(settings), engine, source, pump, committer, tuning, seat
        )
        self.source, self._spare_after = source, spare_after
        self._failed: set[Name] = set()  # whose offsets were out of range
        self._polled_at = 0.0

    @property
    def is_settled(self) -> bool:
        """Whether it has its share of the partitions, or is not going to ask for one."""
        return self.is_member or not self._topics

    def follow(self, topics: list[str]) -> None:
        if topics and topics != self._topics:
            self._subscribe(topics, self._spare_after)

    def fetch(self) -> bool:
        """Give the engine what has arrived. True if anything had."""
        room, tick = self.source.room, time.monotonic()
        queue = self.source.queue
        is_worth_it = room > 0 and (
            room >= queue.quota.limit / 4 or len(queue.records) < queue.slots
        )
        is_worth_it |= bool(self._engine.poison.awaiting)  # a commit's answer
        if not is_worth_it and tick < self._polled_at + _POLL_INTERVAL:
            return False
        self._polled_at, self.rebalanced = tick, False
        return self._fetch_batch(min(max(room, 1), _BATCH), 0) and room > 0

    def steer(self, now: float) -> None:
        failed = self._owned(self._failed) if self._failed else ()
        if mended := {each.name for each in failed if each.stage is Stage.OPEN}:
            self._failed -= mended
            self._start_again()
        super().steer(now)

    def _resumable(self, now: float) -> list[SourcePartition]:
        return self.source.resume(now)

    def _read(self, messages: list[Message], now: float) -> None:
        self.source.read(messages, now)

    def _out_of_range(self, partition: SourcePartition) -> None:
        if partition.stage is Stage.OPEN:
            self.source.close(partition, Stage.LOCATING)
        self._failed.add(partition.name)

    def _assigned(self, commits: dict[Name, Commit | None]) -> None:
        self._start_reading(self.source.assign(commits, time.time()))
        log.info("%s reads %d partitions", self.source.handler.name, len(self.source.owned()))

    def _revoked(self, partitions: list[SourcePartition], is_lost: bool) -> None:
        source = self.source
        source.give_up(partitions)
        if not is_lost:
            self._let_finish(partitions)
        source.block_running(partitions, time.time())
        if not is_lost:
            patience = _LONGEST_BLOCKING if self._revoke_wait else REVOKE_WAIT
            self._wait_while(partial(source.has_unblocked, partitions), patience)
            self._committer.send_and_wait(self._consumer, partitions, leaving=True)
        source.lose(partitions)
