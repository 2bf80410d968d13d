"""What a worker knows of one partition, and of each record that it has taken from it."""

from enum import Enum, auto
from typing import NamedTuple

from kafka_retry.core.event import Event
from kafka_retry.core.offsets import Offsets
from kafka_retry.wire.headers import Headers

JOB_OVERHEAD = 1000  # bytes of the objects around a record
_MOST_UNAUDITED = 4


class Ownership(Enum):
    OURS = auto()
    REVOKED = auto()  # and may come straight back
    GONE = auto()


class Suspicion(NamedTuple):
    deaths: int  # of workers, while the record's task was running
    trials: int  # those of them at which it was running alone


class Checkpoint(NamedTuple):
    """Unless the log has been rewritten, no record below `end` was appended after `read_until`."""

    end: int
    read_until: float


class Partition:
    def __init__(self, topic: str, number: int, delay: float) -> None:
        self.topic, self.number, self.delay = topic, number, delay
        self.name = topic, number
        self.offsets: Offsets[Job] = Offsets()
        self.read_until = 0.0  # the latest append time
        self.leader_epoch: int | None = None  # of the last record read
        self.unaudited: list[Checkpoint] = []
        self.ownership = Ownership.OURS
        self.changed = False  # since the last commit
        self.resume_at: float | None = None  # set while it is paused
        self.head_appended_at: float | None = None  # of the record that it is paused at
        self.caught_up = False
        self.doubt_until = 0.0  # records appended by then may have run without a trace
        self.deaths = 0  # of its owners, in a row
        self.suspects: dict[int, Suspicion] = {}  # by offset

    def checkpoints(self) -> list[Checkpoint]:
        """Those not audited yet, and the present one."""
        present = [Checkpoint(self.offsets.end, self.read_until)] if self.read_until else []
        return list(dict.fromkeys(self.unaudited + present))

    def suspect_rewrite(self) -> None:
        """Keep the present checkpoint, since reading on would cover up what it can show."""
        self.unaudited = self.checkpoints()[:_MOST_UNAUDITED]

    def oldest_appended_at(self) -> float | None:
        """When the oldest unsettled record that we have seen was appended."""
        job = next(iter(self.offsets.taken.values()), None)
        return job.appended_at if job else self.head_appended_at

    def is_working(self, started_after: float) -> bool:
        """Whether, with its queued jobs released, anything is left that is worth waiting for."""
        jobs = self.offsets.taken.values()
        return any(job.unacknowledged or not 0 < job.started_at <= started_after for job in jobs)

    def __repr__(self) -> str:
        return f"{self.topic}[{self.number}]"


class Job:
    """A record on its way through the worker. It stays bytes until it is about to run."""

    __slots__ = (
        "appended_at",
        "cleared",
        "event",
        "expired",
        "headers",
        "key",
        "leased",
        "may_have_run",
        "offset",
        "partition",
        "queued_at",
        "settles_too",
        "size",
        "started_at",
        "unacknowledged",
        "value",
        "wake_at",
        "written_off",
    )

    event: Event

    def __init__(
        self,
        partition: Partition,
        offset: int,
        key: bytes | None,
        value: bytes | None,
        headers: Headers,
        appended_at: float,
        wake_at: float,
    ) -> None:
        self.partition, self.offset = partition, offset
        self.key, self.value, self.headers = key, value, headers
        self.size = len(value or b"") + len(key or b"") + JOB_OVERHEAD
        for header in headers.values():
            self.size += len(header or b"")
        self.appended_at = appended_at  # by the broker's clock
        self.wake_at = wake_at  # the due time, or the end of a hold
        self.queued_at = self.started_at = 0.0
        self.cleared = False  # to start, while the worker is looking for a poison task
        self.may_have_run = False
        self.leased = False  # so its lease, not its outcome, carries its task on
        self.settles_too: Job | None = None
        self.expired = False  # it ran past its timeout
        self.written_off = False  # its task has gone on without it
        self.unacknowledged = 0  # writes that follow from it
