"""A record on its way through the worker, and how its attempt can end."""

from math import inf

from kafka_retry.core.decide import Outcome
from kafka_retry.core.event import SUCCEEDED, Event
from kafka_retry.wire.headers import Headers
from kafka_retry.wire.records import Write
from kafka_retry.worker.engine.partition import Partition
lazy from kafka_retry.worker.engine.turns import Turn

LONGEST_QUEUE = 300.0  # a task that waited longer in memory would hold back the trimming
JOB_OVERHEAD = 1000  # bytes of the objects around a record


class NotAttempted(Exception):
    """The handler was not called, so the task has spent no attempt."""


class PastDeadline(NotAttempted):
    pass


class Poison(NotAttempted):
    """It has killed the process whenever it ran."""


class Deferred(NotAttempted):
    """Something that the attempt needs is out of reach for now."""


# The outcome of every record that succeeds at once, which makes no task and so needs no details.
CONSUMED = Outcome(SUCCEEDED, "", "", 0.0)

Result = (
    Outcome | BaseException
)  # which is `NotAttempted`, `Unfit`, `Unreadable` or a fault of our own


class Job:
    """It stays bytes until it is about to run."""

    __slots__ = (
        "afterwards",
        "appended_at",
        "cleared",
        "deadline",
        "event",
        "expired",
        "handler_id",
        "has_key_until",
        "headers",
        "is_excess",
        "key",
        "leased",
        "may_have_run",
        "must_move",
        "offset",
        "partition",
        "queued_at",
        "settles_too",
        "size",
        "started_at",
        "turn",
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
        self.deadline = inf  # after which its task is dead
        self.cleared = False  # by the poison detector, to start while that is looking
        self.may_have_run = False
        self.handler_id = 0
        self.is_excess = False  # its handler has no room, but it could not be passed over
        self.must_move = False  # to the end of the log, whether or not there is room
        self.has_key_until = 0.0  # as the key table has it
        self.turn: Turn | None = None  # the lease on its key, if it has a place in an order
        self.leased = False  # so its lease, not its outcome, carries its task on
        self.settles_too: Job | None = None  # a lease's result, or the record that it was made from
        self.expired = False  # it ran past its timeout
        self.written_off = False  # it is still running, but its task has gone on without it
        self.unacknowledged = 0  # writes that follow from it
        self.afterwards: Write | None = None  # to send once those are acknowledged

    @property
    def identity(self) -> object:
        """Which is the same for each copy of its task."""
        return self.event["task_id"], self.event["generation"]
