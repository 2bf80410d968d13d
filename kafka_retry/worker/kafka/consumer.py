"""The worker as a member of its consumer group: fetching, pausing and rebalances."""

import time
from collections.abc import Callable
from functools import partial
from math import inf

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from kafka_retry.core.errors import Unavailable
from kafka_retry.core.offsets import Commit
from kafka_retry.kafka import clients
from kafka_retry.observe.logs import Throttled, log
from kafka_retry.observe.metrics import ERRORS
from kafka_retry.settings import Settings
from kafka_retry.worker.engine.engine import Engine
from kafka_retry.worker.engine.partition import Partition
from kafka_retry.worker.kafka.committer import Committer

_BATCH = 500
_LONGEST_SKIM = 0.05  # of this thread's own time, since busy handlers may take most of the clock's
_REVOKE_WAIT = 2.0

Callback = Callable[[list[TopicPartition]], None]


class GroupConsumer:
    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        pump: Callable[[float], None],
        committer: Committer,
        spare_after: float,
        is_new_group: bool,
    ) -> None:
        """`pump` moves attempts and writes along for up to the given time, without reading."""
        # The newer protocol tells a spare member nothing, not even that it has joined.
        spare_at = time.monotonic() + spare_after
        self._first_joined_at = spare_at if clients.uses_newer_protocol(settings) else inf
        self._rebalancing = False
        self._committer, self._is_new_group = committer, is_new_group
        self._engine, self._intake, self._pump = engine, engine.intake, pump
        self._incremental = clients.rebalances_incrementally(settings)
        self._errors = partial(ERRORS.labels, settings.namespace)
        self._group = f"the group {settings.group('workers')}"
        self._log = Throttled()
        self.rebalanced = False
        self._failure: Exception | None = None
        self._revoke_wait = _REVOKE_WAIT
        tuning = {
            "enable.partition.eof": True,
            # A small part of a fetch, or the partitions that come first would starve the rest.
            "max.partition.fetch.bytes": 32 * 1024,
            "auto.offset.reset": "error",  # so that skipped records are noticed
            "topic.metadata.refresh.interval.ms": 10_000,  # new tiers and partitions
            "on_commit": committer.on_answer,
        }
        self._consumer = clients.consumer(settings, "workers", tuning)
        self._consumer.subscribe(
            [settings.topics.work_pattern],
            on_assign=self._guarded(self._on_assign),
            on_revoke=self._guarded(self._on_revoke),
            on_lost=self._guarded(self._on_lost),
        )

    @property
    def has_joined(self) -> bool:
        return time.monotonic() >= self._first_joined_at

    @property
    def is_member(self) -> bool:
        """Whether it has joined, and is not in the middle of a rebalance."""
        return self.has_joined and not self._rebalancing

    def fetch(self, wait: float) -> bool:
        """Give the engine what has arrived, waiting for a first record. True if anything had.

        It goes on for a while through a backlog, since other handlers' tasks may be behind that.
        """
        self.rebalanced, until = False, time.thread_time() + _LONGEST_SKIM
        passed_over, any_came = self._intake.passed_over, self._fetch_batch(wait)
        while self._intake.passed_over > passed_over + _BATCH // 2 and time.thread_time() < until:
            passed_over = self._intake.passed_over
            if not self.rebalanced:
                self._fetch_batch(0)
        return any_came

    def _fetch_batch(self, wait: float) -> bool:
        messages = self._consumer.consume(_BATCH, 0)
        if not messages and wait and not self.rebalanced:
            first = self._consumer.poll(wait)
            messages = [] if first is None else [first]
        if self._failure:
            raise self._failure
        if self.rebalanced:
            # Some may date from the old assignment, and would look like a gap in the log.
            self._intake.decline(message for message in messages if not _is_trouble(message))
            self._deliver(list(filter(_is_trouble, messages)))
        else:
            self._deliver(messages)
        return bool(messages)

    def steer(self, now: float) -> None:
        """Carry out the engine's pauses and resumptions."""
        if paused := self._intake.take_pauses():
            self._consumer.pause([TopicPartition(p.topic, p.number) for p in paused])
        for partition in self._engine.resume(now):
            position = _position(partition)
            try:
                self._consumer.resume([position])
                self._consumer.seek(position)  # which also wakes the fetcher
            except KafkaException as error:
                log.debug("cannot seek %s yet: %s", partition, error)
                self._intake.pause(partition, now + 0.1)

    def commit(self) -> None:
        self._committer.send_if_due(self._consumer)

    def leave(self) -> None:
        self._revoke_wait = 0.0  # the drain is over
        self._consumer.close()

    def _deliver(self, messages: list[Message]) -> None:
        """In order, because the end of a partition tells of gaps before it."""
        start, now = 0, time.time()
        for index, message in enumerate(messages):
            if error := message.error():
                self._engine.read(messages[start:index], now)
                self._on_event(message, error)
                start = index + 1
        self._engine.read(messages[start:], now)

    def _on_event(self, message: Message, error: KafkaError) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            self._intake.reached_end(message, time.time())
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._out_of_range(message)
        elif clients.stops_consumer(error):
            raise Unavailable(
                f"cannot read {message.topic() or 'as ' + self._group}: {error.str()}"
            )
        else:
            self._log.warning("Kafka: %s", error.str())

    def _out_of_range(self, message: Message) -> None:
        partition = self._intake.partitions.get((message.topic() or "", message.partition() or 0))
        if not partition or partition not in self._intake.owned():
            return
        where = TopicPartition(partition.topic, partition.number)
        try:
            low, high = self._consumer.get_watermark_offsets(where, clients.REQUEST_TIMEOUT)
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
        # A partition that has failed this way starts again only on a new assignment.
        owned = self._intake.owned()
        if self._incremental:
            self._consumer.incremental_unassign([_position(each) for each in owned])
        self._start_reading(owned)
        for each in owned:  # so that what is left of this batch is read again
            self._intake.pause(each, -inf)

    def _start_reading(self, partitions: list[Partition]) -> None:
        positions = [_position(partition) for partition in partitions]
        if self._incremental:
            self._consumer.incremental_assign(positions)
        else:
            self._consumer.assign(positions)
        self._consumer.resume(positions)  # a pause outlives its assignment

    def _guarded(self, callback: Callback) -> Callable[[Consumer, list[TopicPartition]], None]:
        """A callback that raised would lose fetched records, and hang `close()`."""

        def guarded(_: Consumer, partitions: list[TopicPartition]) -> None:
            self.rebalanced = True
            try:
                callback(partitions)
            except Exception as error:
                self._failure = self._failure or error

        return guarded

    def _on_assign(self, assigned: list[TopicPartition]) -> None:
        commits = {
            (tp.topic, tp.partition): Commit(max(tp.offset, 0), tp.metadata or "")
            for tp in self._read_commits(assigned)
        }
        partitions = self._engine.metadata.assign(commits, time.time(), self._is_new_group)
        # This commit counts our death, in case the first task that we start is a poison task.
        self._committer.send_and_wait(self._consumer, partitions, leaving=False)
        self._start_reading(partitions)
        self._first_joined_at, self._rebalancing = -inf, False
        log.info("working on %d partitions", len(self._intake.owned()))

    def _read_commits(self, assigned: list[TopicPartition]) -> list[TopicPartition]:
        """Starting without them would run finished work again, so this waits out an outage."""
        while assigned:
            try:
                commits = self._consumer.committed(assigned, clients.REQUEST_TIMEOUT / 3)
                if not (errors := [tp.error for tp in commits if tp.error]):
                    return commits
                raise KafkaException(errors[0])
            except KafkaException as error:
                if self._engine.stopping or error.args[0].code() in clients.DENIED:
                    raise Unavailable(
                        f"cannot read the commits of {self._group}: {clients.describe(error)}"
                    ) from None
                self._log.warning("cannot read commits yet: %s", clients.describe(error))
                self._pump(0.2)
        return []

    def _on_revoke(self, revoked: list[TopicPartition]) -> None:
        """The loop's one wait. It stalls the whole group, so it is short."""
        partitions, began = self._release(revoked), time.time()
        deadline = time.monotonic() + self._revoke_wait
        while time.monotonic() < deadline and any(
            partition.will_settle_more(started_after=began - _REVOKE_WAIT)
            for partition in partitions
        ):
            self._pump(0.005)
        self._committer.send_and_wait(self._consumer, partitions, leaving=True)

    def _on_lost(self, lost: list[TopicPartition]) -> None:
        log.warning("the group has dropped this worker, which will rejoin")
        self._release(lost)

    def _release(self, given_up: list[TopicPartition]) -> list[Partition]:
        names = {(tp.topic, tp.partition) for tp in given_up}
        partitions = [p for p in self._intake.owned() if p.name in names]
        self._engine.revoke(partitions)
        self._rebalancing = not self._incremental
        return partitions


def _is_trouble(message: Message) -> bool:
    error = message.error()
    return error is not None and error.code() != KafkaError._PARTITION_EOF


def _position(partition: Partition) -> TopicPartition:
    offset = partition.offsets.position or OFFSET_BEGINNING
    return TopicPartition(partition.topic, partition.number, offset)
