"""The consumer of the tiers, in the workers' group."""

import time
from contextlib import suppress
from functools import partial

from confluent_kafka import KafkaException, Message, TopicPartition

from kafka_retry.core.errors import Unavailable
from kafka_retry.core.offsets import Commit, Name
from kafka_retry.kafka import clients
from kafka_retry.observe.logs import log
from kafka_retry.observe.metrics import ERRORS
from kafka_retry.settings import Settings
from kafka_retry.worker.engine.engine import Engine
from kafka_retry.worker.engine.partition import Partition
from kafka_retry.worker.kafka.committer import TierCommitter
from kafka_retry.worker.kafka.member import Member, Pump, Seat
from kafka_retry.worker.recovery.spares import spare_commit

_BATCH = 500
_LONGEST_SKIM = 0.05  # of this thread's own time, since busy handlers may take most of the clock's
# A small part of a fetch, or the partitions that come first would starve the rest.
_TUNING = {"max.partition.fetch.bytes": 32 * 1024}


class TierConsumer(Member[Partition]):
    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        pump: Pump,
        committer: TierCommitter,
        spare_after: float,
        is_new_group: bool,
        seat: Seat | None,
    ) -> None:
        super().__init__(settings, engine, engine.intake, pump, committer, _TUNING, seat)
        self._intake, self._is_new_group = engine.intake, is_new_group
        self._errors = partial(ERRORS.labels, settings.namespace)
        self._subscribe([settings.topics.work_pattern], spare_after)

    def fetch(self, wait: float) -> bool:
        """Give the engine what has arrived, waiting for a first record. True if anything had.

        It goes on for a while through a backlog, since other handlers' tasks may be behind that.
        """
        self.rebalanced, until = False, time.thread_time() + _LONGEST_SKIM
        passed_over, any_came = self._intake.passed_over, self._fetch_batch(_BATCH, wait)
        while self._intake.passed_over > passed_over + _BATCH // 2 and time.thread_time() < until:
            passed_over = self._intake.passed_over
            if not self.rebalanced:
                self._fetch_batch(_BATCH, 0)
        return any_came

    def look_for_topics(self) -> None:
        """Now, and not when the client next thinks of it."""
        with suppress(KafkaException):
            self._consumer.list_topics(timeout=1)

    def _resumable(self, now: float) -> list[Partition]:
        return self._engine.resume(now)

    def _read(self, messages: list[Message], now: float) -> None:
        self._engine.read(messages, now)

    def _out_of_range(self, partition: Partition) -> None:
        try:
            low, high = self._ends(partition.name)
        except KafkaException as error:
            raise Unavailable(f"cannot find {partition}: {clients.describe(error)}") from None
        position = partition.offsets.position
        if position < low:
            log.error("%s: %d records were deleted before they ran", partition, low - position)
            self._errors("records_deleted").inc(low - position)
        elif position > high:
            log.error("%s is shorter than it was, so it is read again from its start", partition)
            self._errors("log_truncated").inc()
            self._engine.revoke([partition])
            self._intake.assign({})
            (partition,) = self._intake.assign({partition.name: Commit(0)})
        self._intake.deleted_below(partition, low)
        self._start_again()

    def _assigned(self, commits: dict[Name, Commit | None]) -> None:
        known = {name: commit or self._spare(name) for name, commit in commits.items()}
        partitions = self._engine.metadata.assign(known, time.time(), self._is_new_group)
        # This commit counts our death, in case the first task that we start is a poison task.
        self._committer.send_and_wait(self._consumer, partitions, leaving=False)
        self._start_reading(partitions)
        log.info("working on %d partitions", len(self._intake.owned()))

    def _spare(self, name: Name) -> Commit:
        """For a partition whose commit has been deleted, or has expired."""
        if spare := spare_commit(self._engine.control, name):
            cluster_id, commit = spare
            with suppress(KafkaException):
                here = self._consumer.list_topics(name[0], clients.REQUEST_TIMEOUT).cluster_id
                low, high = self._ends(name)
                if here == cluster_id and low <= commit.offset <= high:
                    return commit
        return Commit(0)

    def _ends(self, name: Name) -> tuple[int, int]:
        return self._consumer.get_watermark_offsets(TopicPartition(*name), clients.REQUEST_TIMEOUT)

    def _revoked(self, partitions: list[Partition], is_lost: bool) -> None:
        self._engine.revoke(partitions)
        if not is_lost:
            self._let_finish(partitions)
            self._committer.send_and_wait(self._consumer, partitions, leaving=True)
