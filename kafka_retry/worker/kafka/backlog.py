"""A second set of consumers, outside the group, which go back for records that were passed over."""

import time
from math import inf

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from kafka_retry.core.bookmarks import Bookmark
from kafka_retry.core.errors import Unavailable
from kafka_retry.core.offsets import Name
from kafka_retry.kafka import clients
from kafka_retry.observe.logs import Throttled, log
from kafka_retry.observe.metrics import ERRORS
from kafka_retry.settings import Settings
from kafka_retry.worker.engine.backlogs import Want
from kafka_retry.worker.engine.engine import Engine

_MOST_READERS = 4
_SHORTEST_TURN = 0.2  # when more handlers than that are behind
_TUNING = {
    "enable.partition.eof": True,
    "auto.offset.reset": "error",  # so that deleted records are noticed
    "fetch.wait.max.ms": 10,
    "max.partition.fetch.bytes": 32 * 1024,
    "queued.max.messages.kbytes": 4 * 1024,
    "queued.min.messages": 5000,
}


class _Reader:
    def __init__(self, consumer: Consumer) -> None:
        self.consumer = consumer
        self.reading: dict[Name, Bookmark] = {}
        self.turn_began_at = self.used_at = -inf

    def follow(self, bookmarks: dict[Name, Bookmark]) -> None:
        """A partition is read afresh unless it is being read for this very bookmark."""
        if bookmarks == self.reading:
            return
        if old := [name for name, b in self.reading.items() if bookmarks.get(name) is not b]:
            self.consumer.incremental_unassign([TopicPartition(*name) for name in old])
        if new := {name: b for name, b in bookmarks.items() if self.reading.get(name) is not b}:
            self.consumer.incremental_assign([TopicPartition(*n, b.offset) for n, b in new.items()])
        self.reading = bookmarks


class BacklogReaders:
    """One for each handler that is behind, so that its prefetch waits while it has no room."""

    def __init__(self, settings: Settings, engine: Engine) -> None:
        self._settings, self._engine = settings, engine
        self._readers: dict[int, _Reader] = {}  # by the handler that each has last read for
        self._log = Throttled()

    def fetch(self) -> tuple[bool, bool]:
        """Whether any handler wants records, and whether any came."""
        wants, any_came = self._engine.backlogs(), False
        for want in wants:
            if reader := self._reader_for(want.handler_id):
                reader.follow(want.bookmarks)
                any_came |= self._deliver(reader, want, reader.consumer.consume(want.records, 0))
        return bool(wants), any_came

    def rest(self) -> None:
        """Stop the fetching for handlers that have caught up."""
        for id, reader in self._readers.items():
            if reader.reading and not self._engine.intake.is_behind(id):
                reader.follow({})
            if not reader.reading:
                reader.consumer.poll(0)  # which renews an OAuth token

    def close(self) -> None:
        for reader in self._readers.values():
            reader.consumer.close()

    def _reader_for(self, id: int) -> _Reader | None:
        now, readers = time.monotonic(), self._readers
        if id not in readers:
            free = [i for i, r in readers.items() if not r.reading]
            if not free and len(readers) >= _MOST_READERS:
                free = [i for i, r in readers.items() if now > r.turn_began_at + _SHORTEST_TURN]
                if not free:
                    return None
            if free:
                readers[id] = readers.pop(min(free, key=lambda i: readers[i].used_at))
            else:
                readers[id] = _Reader(clients.consumer(self._settings, "workers", _TUNING))
            readers[id].turn_began_at = now
        readers[id].used_at = now
        return readers[id]

    def _deliver(self, reader: _Reader, want: Want, messages: list[Message]) -> bool:
        troubles = [
            (message, error)
            for message in messages
            if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF
        ]
        if troubles:
            messages = [m for m in messages if all(m is not message for message, _ in troubles)]
        self._engine.read_backlog(want, messages, time.time())
        for message, error in troubles:
            self._on_trouble(reader, want, message, error)
        return bool(messages)

    def _on_trouble(self, reader: _Reader, want: Want, message: Message, error: KafkaError) -> None:
        name = message.topic() or "", message.partition() or 0
        if clients.stops_consumer(error):
            raise Unavailable(f"cannot read {name[0]}: {error.str()}")
        if error.code() != KafkaError._AUTO_OFFSET_RESET or name not in want.bookmarks:
            self._log.warning("Kafka: %s", error.str())
            return
        reader.follow({})
        try:
            start, _ = reader.consumer.get_watermark_offsets(TopicPartition(*name), 1)
        except KafkaException:
            return  # and the same error will come again
        if deleted := self._engine.intake.deleted_from_backlog(name, want.handler_id, start):
            log.error("%s[%d]: up to %d records were deleted before they ran", *name, deleted)
            ERRORS.labels(self._settings.namespace, "records_deleted").inc(deleted)
