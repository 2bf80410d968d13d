"""A consumer as a member of its group: fetching, pausing and rebalances."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from math import inf
from typing import Any, NamedTuple

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from kafka_retry.core.errors import Unavailable
from kafka_retry.core.offsets import Commit, Name
from kafka_retry.kafka import clients
from kafka_retry.observe.logs import Throttled, log
from kafka_retry.settings import Settings
from kafka_retry.worker.engine.engine import Engine
from kafka_retry.worker.engine.partition import Partition
from kafka_retry.worker.engine.reading import Reading
from kafka_retry.worker.kafka.committer import Committer

REVOKE_WAIT = 2.0
# An inherited seat comes with no rebalance, and so without any partition that was added meanwhile.
_REJOIN_AFTER = 10.0
_TUNING = {
    "enable.partition.eof": True,
    "auto.offset.reset": "error",  # so that skipped records are noticed
    "topic.metadata.refresh.interval.ms": 10_000,  # new topics and partitions
}

Pump = Callable[[float], None]  # moves attempts and writes along for up to that long
_Callback = Callable[[list[TopicPartition]], None]


class Seat(NamedTuple):
    """A supervised worker's place in its groups. Whoever replaces it has its partitions at once,
    without waiting for its session to end."""

    name: str
    is_inherited: bool


class Member[P: Partition](ABC):
    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        reading: Reading[P],
        pump: Pump,
        committer: Committer[P],
        tuning: dict[str, Any],
        seat: Seat | None,
    ) -> None:
        self._engine, self._reading, self._pump, self._committer = engine, reading, pump, committer
        self._is_newer_protocol = clients.uses_newer_protocol(settings)
        self._incremental = clients.rebalances_incrementally(settings)
        self._group = f"the group {tuning.get('group.id') or settings.group('workers')}"
        self._first_joined_at = inf
        self._rebalancing = self.rebalanced = False
        self._failure: Exception | None = None
        self._revoke_wait = REVOKE_WAIT
        self._log = Throttled()
        tuning = _TUNING | {"on_commit": committer.on_answer} | tuning
        self._topics: list[str] = []
        self._has_seat, self._rejoin_at = False, inf
        if seat and not self._is_newer_protocol:  # which refuses a name whose session has not ended
            settings = clients.for_consumers(settings, {"group.instance.id": seat.name})
            self._has_seat = True
            self._rejoin_at = time.monotonic() + _REJOIN_AFTER if seat.is_inherited else inf
        self._consumer = clients.consumer(settings, "workers", tuning)

    @property
    def has_joined(self) -> bool:
        return time.monotonic() >= self._first_joined_at

    @property
    def is_member(self) -> bool:
        """Whether it has joined, and is not in the middle of a rebalance."""
        return self.has_joined and not self._rebalancing

    def steer(self, now: float) -> None:
        """Carry out the engine's pauses and resumptions."""
        if time.monotonic() >= self._rejoin_at and self._topics:
            self._rejoin_at = inf
            self._consumer.unsubscribe()
            self._subscribe(self._topics, inf)
        if paused := self._reading.take_pauses():
            self._consumer.pause([TopicPartition(p.topic, p.number) for p in paused])
        for partition in self._resumable(now):
            position = _position(partition)
            try:
                self._consumer.resume([position])
                self._consumer.seek(position)  # which also wakes the fetcher
            except KafkaException as error:
                log.debug("cannot seek %s yet: %s", partition, error)
                self._reading.pause(partition, now + 0.1)

    def commit(self) -> None:
        self._committer.send_if_due(self._consumer)

    def commit_last(self) -> bool:
        """Not left to `leave`, whose commit is refused if another member has just left."""
        return self._committer.send_and_wait(self._consumer, self._reading.owned(), leaving=True)

    def leave(self) -> None:
        self._revoke_wait = 0.0  # the drain is over
        if self._has_seat:  # which closing would keep, with its partitions, for a whole session
            deadline = time.monotonic() + REVOKE_WAIT
            with suppress(KafkaException):
                self._consumer.unsubscribe()
                while self._consumer.memberid() and time.monotonic() < deadline:
                    self._consumer.poll(0.005)
        self._consumer.close()

    @abstractmethod
    def _resumable(self, now: float) -> list[P]: ...

    @abstractmethod
    def _read(self, messages: list[Message], now: float) -> None: ...

    @abstractmethod
    def _out_of_range(self, partition: P) -> None: ...

    @abstractmethod
    def _assigned(self, commits: dict[Name, Commit | None]) -> None: ...

    @abstractmethod
    def _revoked(self, partitions: list[P], is_lost: bool) -> None: ...

    def _subscribe(self, topics: list[str], spare_after: float) -> None:
        # The newer protocol tells a spare member nothing, not even that it has joined.
        if self._is_newer_protocol:
            self._first_joined_at = min(self._first_joined_at, time.monotonic() + spare_after)
        self._topics = topics
        self._consumer.subscribe(
            topics,
            on_assign=self._guarded(self._on_assign),
            on_revoke=self._guarded(self._on_revoke),
            on_lost=self._guarded(self._on_lost),
        )

    def _fetch_batch(self, most: int, wait: float) -> bool:
        messages = self._consumer.consume(most, 0)
        if not messages and wait and not self.rebalanced:
            first = self._consumer.poll(wait)
            messages = [] if first is None else [first]
        if self._failure:
            raise self._failure
        if self.rebalanced:
            # Some may date from the old assignment, and would look like a gap in the log.
            self._reading.decline(message for message in messages if not _is_trouble(message))
            self._deliver(list(filter(_is_trouble, messages)))
        elif messages:
            self._deliver(messages)
        return bool(messages)

    def _deliver(self, messages: list[Message]) -> None:
        """In order, because the end of a partition tells of gaps before it."""
        start, now = 0, time.time()
        for index, message in enumerate(messages):
            if error := message.error():
                self._read(messages[start:index], now)
                self._on_event(message, error)
                start = index + 1
        self._read(messages[start:], now)

    def _on_event(self, message: Message, error: KafkaError) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            self._reading.reached_end(message, time.time())
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            for partition in self._owned([(message.topic() or "", message.partition() or 0)]):
                self._out_of_range(partition)
        elif clients.stops_consumer(error):
            what = message.topic() or f"as {self._group}"
            raise Unavailable(f"cannot read {what}: {error.str()}")
        else:
            self._log.warning("Kafka: %s", error.str())

    def _start_reading(self, partitions: list[P]) -> None:
        positions = [_position(partition) for partition in partitions]
        if self._incremental:
            self._consumer.incremental_assign(positions)
        else:
            self._consumer.assign(positions)
        self._consumer.resume(positions)  # a pause outlives its assignment

    def _start_again(self) -> None:
        """A partition whose offset was out of range starts again only on a new assignment."""
        owned = self._reading.owned()
        if self._incremental:
            self._consumer.incremental_unassign([_position(each) for each in owned])
        self._start_reading(owned)
        for each in owned:  # so that what is left of this batch is read again
            self._reading.pause(each, -inf)

    def _wait_while(self, is_busy: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and is_busy():
            self._pump(0.005)

    def _let_finish(self, partitions: list[P]) -> None:
        """The loop's one wait. It stalls the whole group, so it is short."""
        since = time.time() - REVOKE_WAIT
        self._wait_while(
            lambda: any(partition.will_settle_more(since) for partition in partitions),
            self._revoke_wait,
        )

    def _guarded(self, callback: _Callback) -> Callable[[Consumer, list[TopicPartition]], None]:
        """A callback that raised would lose fetched records, and hang `close()`."""

        def guarded(_: Consumer, partitions: list[TopicPartition]) -> None:
            self.rebalanced = True
            try:
                callback(partitions)
            except Exception as error:
                self._failure = self._failure or error

        return guarded

    def _on_assign(self, assigned: list[TopicPartition]) -> None:
        commits = self._read_commits(assigned)
        self._assigned(
            {
                (tp.topic, tp.partition): Commit(tp.offset, tp.metadata or "")
                if tp.offset >= 0
                else None
                for tp in commits
            }
        )
        self._first_joined_at, self._rebalancing = -inf, False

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

    def _on_revoke(self, revoked: list[TopicPartition], is_lost: bool = False) -> None:
        self._rebalancing = not self._incremental
        self._revoked(self._owned((tp.topic, tp.partition) for tp in revoked), is_lost)

    def _on_lost(self, lost: list[TopicPartition]) -> None:
        log.warning("%s has dropped this worker, which will rejoin", self._group)
        self._on_revoke(lost, is_lost=True)

    def _owned(self, names: Iterable[Name]) -> list[P]:
        wanted = set(names)
        return [partition for partition in self._reading.owned() if partition.name in wanted]


def _is_trouble(message: Message) -> bool:
    error = message.error()
    return error is not None and error.code() != KafkaError._PARTITION_EOF


def _position(partition: Partition) -> TopicPartition:
    offset = partition.offsets.position or OFFSET_BEGINNING
    return TopicPartition(partition.topic, partition.number, offset)
