"""What a worker knows of one partition. The intake changes it, and the rest only read it."""

from enum import Enum, auto
from math import inf

from kafka_retry.core.checkpoints import Checkpoints
from kafka_retry.core.offsets import Name, Offsets
from kafka_retry.core.tiers import TopicKind
lazy from kafka_retry.worker.engine.job import Job


class Ownership(Enum):
    OURS = auto()
    REVOKED = auto()  # and may come straight back
    GONE = auto()


class Partition:
    def __init__(self, name: Name, kind: TopicKind) -> None:
        self.topic, self.number = name
        self.kind = kind
        self.offsets: Offsets[Job] = Offsets()
        self.checkpoints = Checkpoints()
        self.leader_epoch: int | None = None  # of the last record read
        self.ownership = Ownership.OURS
        self.resume_at: float | None = None  # set while it is paused
        self.head_appended_at: float | None = None  # of the record that it is paused at
        self.caught_up = False
        # Records appended before this time may have run already, so their first attempt here
        # counts as a retry.
        self.doubt_until = 0.0

    @property
    def name(self) -> Name:
        return self.topic, self.number

    def oldest_appended_at(self, paced_too: bool = True) -> float:
        """When the oldest unsettled record that we have seen was appended."""
        job = next(iter(self.offsets.taken.values()), None)
        bookmarks = (b for b in self.offsets.bookmarks.values() if paced_too or not b.is_paced)
        oldest = job.appended_at if job else self.head_appended_at or inf
        return min([oldest, *(bookmark.head_appended_at for bookmark in bookmarks)])

    def will_settle_more(self, started_after: float) -> bool:
        """Whether it has a write in flight, or an attempt that is not known to be a long one."""
        jobs = self.offsets.taken.values()
        return any(job.unacknowledged or not 0 < job.started_at <= started_after for job in jobs)

    def __repr__(self) -> str:
        return f"{self.topic}[{self.number}]"


NOWHERE = Partition(("no partition", 0), TopicKind())  # of a job that no record in Kafka stands for
