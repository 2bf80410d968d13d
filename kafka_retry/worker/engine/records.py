"""A partition of a user's topic, and a record of it on its way through the worker."""

from enum import Enum, auto
from functools import cached_property
from math import inf

from kafka_retry.core.control import Entry
from kafka_retry.core.event import Event
from kafka_retry.core.offsets import Name
from kafka_retry.core.order import partition_id
from kafka_retry.core.tiers import TopicKind
from kafka_retry.handlers.records import KafkaRecord, record_task
from kafka_retry.wire.headers import header_list
from kafka_retry.wire.records import Record, append_time
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.partition import Partition
lazy from kafka_retry.worker.engine.blocking import Blocker, Blocking
lazy from kafka_retry.worker.engine.source import Source


class Stage(Enum):
    """Each assigned partition goes through these before any of its records starts."""

    LOCATING = auto()  # its commit is compared with the ends of its log
    CLAIMING = auto()  # in the key table, if it is ordered
    CONFIRMING = auto()  # by a commit, which only the group's real owner can make
    OPEN = auto()
    STOPPED = auto()  # until an operator chooses a position


class SourcePartition(Partition):
    def __init__(self, source: Source, name: Name) -> None:
        super().__init__(name, TopicKind())
        self.source, self.id = source, partition_id(source.id, name)
        self.stage = Stage.LOCATING
        self.has_commit = self.is_rewound = False
        self.committed = 0  # as the broker has acknowledged it
        self.doubt_below: float = 0  # records below this offset may have run already
        self.last_wanted: float = inf  # by a worker that only runs what is there
        self.trouble = ""
        self.seek: Entry | None = None  # the operator's order that it started from
        self.bytes = 0  # of the records in its lines
        # The rest is for order.
        self.lines: dict[bytes, RecordJob] = {}  # each key's last record in hand
        self.blocked: set[str] = set()  # the ids of the keys that may be
        self.owner, self.writes, self.claimed_at = "", 0, 0.0
        self.sure_until = 0.0  # that the group has given it to nobody else
        self.refused: set[Blocking] = set()  # by the caps of the key table


class RecordJob(Job):
    """Most succeed at once, so it works out nothing until that is asked for."""

    __slots__ = ("__dict__", "behind", "duration", "is_in_line", "record")
    partition: SourcePartition

    afterwards = settles_too = turn = None
    cleared = expired = leased = may_have_run = written_off = False
    deadline = inf

    is_being_stored = False
    blocking: Blocker | None = None  # of its key, by this very record

    def __init__(self, partition: SourcePartition, offset: int, record: Record) -> None:
        self.partition, self.offset, self.record = partition, offset, record
        self.key, self.value = record.key(), record.value()
        self.size = len(self.value or b"") + len(self.key or b"")
        self.behind: RecordJob | None = None  # the next with its key
        self.is_in_line = True
        self.queued_at = self.started_at = self.duration = 0.0
        self.unacknowledged = 0

    @cached_property
    def kafka_record(self) -> KafkaRecord:
        where, millis = self.partition, self.record.timestamp()[1]
        headers, timestamp = header_list(self.record), millis if millis > 0 else None
        return KafkaRecord(
            where.topic, where.number, self.offset, self.key, headers, self.value, timestamp
        )

    @cached_property
    def event(self) -> Event:  # type: ignore[override]
        """The task that it would become."""
        return record_task(self.partition.source.handler.name, self.kafka_record, self.queued_at)

    @property
    def appended_at(self) -> float:  # type: ignore[override]
        """By its producer's clock, as a rule."""
        return append_time(self.record)

    @property
    def identity(self) -> object:
        return self
