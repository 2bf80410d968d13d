"""Each key of a topic in order. These are the rules for the rows that say which keys are blocked.

A blocked key's records wait in the key table. Its first is either carried by Kafka, as a task on a
tier or a dead letter, or is in the hands of the worker that has the key's lease. That worker runs
the records one after another, until one fails or none is left. Times are by the broker's clock.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from hashlib import blake2b
from typing import Final, NamedTuple

from kafka_retry.core.event import DEAD, DISCARDED, Event
from kafka_retry.core.offsets import Name

LEASE = 10.0

# A key's state says where its first record is. With DEAD, that is a dead letter.
EMPTY: Final = "empty"  # the row only remembers its highest offset, until the commit passes that
STORED: Final = "stored"  # only here, so if the key has no lease, some worker must take it up
SENT: Final = "sent"  # on a tier
BLOCKED = STORED, SENT, DEAD

_BROKEN = "broken"  # the holder of a lease that has run out and been taken away
_PARTITION_ID_LENGTH = 16


def source_id(namespace: str, group: str) -> str:
    """By the group, which a handler keeps when it is renamed."""
    return _short_digest(f"{namespace}/{group}")


def partition_id(source: str, name: Name) -> str:
    return _short_digest(f"{source}/{name[0]}/{name[1]}")


def key_id(partition: str, key: bytes) -> str:
    return partition + blake2b(key, digest_size=12).hexdigest()


def partition_of(key: str) -> str:
    return key[:_PARTITION_ID_LENGTH]


def stage_of(task: Event) -> int:
    """It grows as a task goes on, and so tells a stale copy from the current one."""
    return task["generation"] << 33 | task["attempt"] << 1 | (task["kind"] in (DEAD, DISCARDED))


def _short_digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=_PARTITION_ID_LENGTH // 2).hexdigest()


@dataclass(slots=True)
class PartitionRow:
    id: str
    source: str
    topic: str
    number: int
    owner: str = ""  # new at each assignment, so that a former owner can block nothing more
    writes: int = 0  # commits repeat this count, which shows up a table restored from a backup
    rewind_to: int = 0  # all that is below this offset was finished or stored when this was written
    is_behind: bool = False
    keys: int = 0
    records: int = 0
    bytes: int = 0


@dataclass(slots=True)
class KeyRow:
    """A record's position is the size of all that the key had stored before it. So a range of
    positions has a known size, and the records are read without counting them first."""

    id: str
    source: str
    key: str  # as tasks show it
    state: str = EMPTY
    since: float = 0.0
    lowest_offset: int = 0  # of the records stored since then
    highest_offset: int = -1
    records: int = 0
    head: int = 0  # no record is below this position
    tail: int = 0  # the position of the next to be stored
    first_id: str = ""  # the first record's task, unless nobody has noted it yet
    first_end: int = 0
    stage: int = 0  # of that task
    holder: str = ""
    lease_until: float = 0.0

    def is_leased(self, now: float) -> bool:
        return bool(self.holder) and now < self.lease_until

    def forget_first(self) -> None:
        self.state = STORED if self.head < self.tail else EMPTY
        self.first_id, self.stage = "", 0
        if self.state == EMPTY:
            self.records, self.holder, self.lease_until = 0, "", 0.0

    def break_lease(self) -> None:
        self.holder, self.lease_until = _BROKEN * bool(self.holder), 0.0


class Verdict(Enum):
    DONE = auto()
    FREE = auto()  # the key is not blocked
    WAIT = auto()  # another has its lease
    FULL = auto()
    STALE = auto()  # the table has gone on without this copy, or has nothing for this to do
    UNKNOWN = auto()  # the table has never heard of the partition
    REFUSED = auto()  # the partition or the lease is no longer the asker's


class Waiting(NamedTuple):
    """A record as the table has it."""

    offset: int
    task_id: str
    created_at: float
    event: bytes


@dataclass(slots=True)
class Answer:
    verdict: Verdict
    row: KeyRow | None = None  # afterwards
    known: int = 0  # of the records to store, how many had been stored or run before
    writes: int = 0  # its partition's, afterwards
    may_have_run: bool = False  # the key's last holder vanished
    add: list[tuple[int, Waiting]] = field(default_factory=list)  # by position
    drop: range = range(0)  # the positions to delete
    read: range = range(0)  # and those to read, into `events`
    events: list[tuple[int, bytes]] = field(default_factory=list)


class Store(NamedTuple):
    """A partition's owner puts records behind their key, or with a `holder` blocks it."""

    key_id: str
    key: str
    owner: str
    writes: int
    committed: int
    records: list[Waiting]
    holder: str
    is_patient: bool  # they can wait for a key that is being drained, or it might never be done
    despite_caps: bool

    def apply(self, row: KeyRow, partition: PartitionRow, now: float, is_full: bool) -> Answer:
        if partition.owner != self.owner or partition.writes < self.writes:
            return Answer(Verdict.REFUSED)
        if self.holder and row.holder == self.holder:  # its answer was lost
            row.lease_until = now + LEASE
            return Answer(Verdict.DONE, row)
        known = sum(record.offset <= row.highest_offset for record in self.records)
        if known == len(self.records):
            return Answer(Verdict.STALE, row, known)
        if row.state == EMPTY and not self.holder:
            return Answer(Verdict.FREE, row, known)
        if self.is_patient and row.is_leased(now) and not row.first_id:
            return Answer(Verdict.WAIT, row, known)
        if is_full and not self.despite_caps:
            return Answer(Verdict.FULL, row, known)

        answer, new = Answer(Verdict.DONE, row, known), self.records[known:]
        if row.state == EMPTY:
            row.state, row.key, row.since, row.lowest_offset = STORED, self.key, now, new[0].offset
            row.first_id, row.first_end = new[0].task_id, row.tail + len(new[0].event)
            row.holder, row.lease_until = self.holder, now + LEASE
        for record in new:
            answer.add.append((row.tail, record))
            row.tail += len(record.event)
        row.records += len(new)
        row.highest_offset, partition.rewind_to = new[-1].offset, self.committed
        return answer


class Take(NamedTuple):
    """A worker asks for a key's lease: for a copy of its first task, or else to take it up."""

    key_id: str
    holder: str
    task_id: str = ""
    stage: int = 0

    def apply(self, row: KeyRow, now: float, trusts_expiry: bool) -> Answer:
        """Just after an outage of the database, a holder may not have been able to renew yet."""
        is_theirs = row.holder not in ("", self.holder)
        if is_theirs and (row.is_leased(now) or not trusts_expiry):
            return Answer(Verdict.WAIT)
        is_first = row.first_id == self.task_id and self.stage >= row.stage
        if not (is_first if self.task_id else row.state == STORED):
            row.break_lease()  # or its holder could still say that this copy carries the key on
            return Answer(Verdict.STALE)
        row.holder, row.lease_until = self.holder, now + LEASE
        if self.task_id:
            row.state, row.stage = SENT, self.stage
        else:
            row.forget_first()
        return Answer(Verdict.DONE, row, may_have_run=is_theirs)


class Carried(NamedTuple):
    """A first record that Kafka now has."""

    end: int
    task_id: str
    stage: int


class Progress(NamedTuple):
    """A holder renews its lease, says how far it has got, and asks for more or lets go."""

    key_id: str
    holder: str
    finished: list[int]  # positions
    head: int
    carried: Carried | None
    lets_go: bool
    wanted: range  # positions

    def apply(self, row: KeyRow, now: float) -> Answer:
        if row.holder != self.holder:
            return Answer(Verdict.REFUSED)
        answer, row.lease_until = Answer(Verdict.DONE, row), now + LEASE
        if self.head > row.head:
            row.records -= sum(position >= row.head for position in self.finished)
            answer.drop, row.head = range(row.head, self.head), self.head
            row.forget_first()
        if self.carried:
            row.first_end, row.first_id, row.stage = self.carried
            row.state = DEAD if row.stage & 1 else SENT
        if self.lets_go:
            row.holder, row.lease_until = "", 0.0
        answer.read = range(self.wanted.start, min(self.wanted.stop, row.tail))
        return answer


class Claim(NamedTuple):
    """A partition's new owner shuts out the last, and learns which keys may be blocked."""

    partition: PartitionRow  # as its commit has it
    is_rewound: bool  # its commit is not one of ours, so offsets may be meant to run again


class Review(NamedTuple):
    """Now and then, an owner tidies its partitions and looks for keys that nobody is working on."""

    source: str
    committed: dict[str, int]  # by partition id
    remembered: dict[str, int]  # how many keys it takes for blocked
    most_stranded: int


class Survey(NamedTuple):
    """The answer to those two."""

    partitions: dict[str, PartitionRow]
    keys: dict[str, set[str]]  # that have rows, for the partitions that should replace theirs
    stranded: list[str]
    oldest_since: float | None


Request = Store | Take | Progress | Claim | Review
