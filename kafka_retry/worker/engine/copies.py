"""Ends the second copy of a task that a crash has made, or it would repeat every later attempt.

Both copies follow from one record, and so are written to one partition. Its owner remembers which
attempts it has lately queued and carried on.
"""

from operator import itemgetter
from typing import NamedTuple

from kafka_retry.core.event import Event
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.partition import Partition

_MOST_TASKS = 25_000  # in each half of the memory
_TOGETHER = 0.04  # what follows from records of one such moment shares a key, and so a request
_RECENT = 16  # attempts of a task
_retry_of = itemgetter("task_id", "attempt", "generation", "created_at", "arguments")


class _Carried(NamedTuple):
    mark: int
    attempts: int  # that the task has had
    made_here: int  # a bit for each, from the last one back
    partition: Partition  # of the record that the last one ran from
    offset: int


class Copies:
    def __init__(self) -> None:
        self._newer: dict[str, _Carried] = {}
        self._older: dict[str, _Carried] = {}
        self._queued_from: dict[str, int] = {}  # task id: the offset of its record

    def note_queued(self, job: Job) -> None:
        if job.event["attempt"]:
            if len(self._queued_from) >= _MOST_TASKS:
                self._queued_from.clear()
            self._queued_from[job.event["task_id"]] = job.offset

    def is_queued(self, job: Job) -> bool:
        """Whether an unsettled record before it in its partition is queued for the same retry.

        Only a later record gives way, so no two owners can each drop one for the other.
        """
        task = job.event
        offset = self._queued_from.get(task["task_id"], job.offset)
        first = job.partition.offsets.taken.get(offset) if offset < job.offset else None
        # One that is being written elsewhere may be where this very record came from.
        if not (first and first.queued_at) or first.unacknowledged:
            return False
        return bool(_retry_of(first.event) == _retry_of(task))

    def remember(self, job: Job, event: Event) -> None:
        """`event` follows from the job's attempt, and is about to be written."""
        if job.offset < 0 or not event["outcome"]:  # it has no record in a tier, or did not run
            return
        mark, attempts, made_here = _mark(event), event["attempt"], 1
        if (known := self._newer.get(id := event["task_id"])) and known.mark == mark:
            if known.attempts >= attempts:
                return
            made_here |= (known.made_here << min(attempts - known.attempts, _RECENT)) % 2**_RECENT
        elif len(self._newer) >= _MOST_TASKS:
            self._newer, self._older = {}, self._newer
        self._newer[id] = _Carried(mark, attempts, made_here, job.partition, job.offset)

    def is_behind(self, task: Event) -> bool:
        """Whether another copy has got past the retry that this one is waiting for."""
        return self._ahead_of(task) is not None

    def is_repeat(self, task: Event) -> bool:
        """Whether this worker made that retry. If another did, it may not have reached history."""
        other = self._ahead_of(task)
        return bool(other and other.made_here >> (other.attempts - task["attempt"] - 1) & 1)

    def still_writing(self, task: Event) -> Job | None:
        """The copy that is ahead, if the broker has yet to acknowledge what follows from it."""
        other = self._ahead_of(task)
        job = other.partition.offsets.taken.get(other.offset) if other else None
        return job if job and job.unacknowledged else None

    def forget(self) -> None:
        self._newer, self._older, self._queued_from = {}, {}, {}

    def _ahead_of(self, task: Event) -> _Carried | None:
        known = self._newer.get(id := task["task_id"]) or self._older.get(id)
        is_ahead = known and 0 < task["attempt"] < known.attempts and known.mark == _mark(task)
        return known if is_ahead else None


def key_after(job: Job) -> bytes | None:
    """For the record that follows from this one, whichever worker writes it."""
    return b"%d" % (job.appended_at / _TOGETHER) if job.offset >= 0 else None


def _mark(task: Event) -> int:
    """An id that a caller has chosen twice is two tasks, and a replay starts one anew."""
    return hash((task["generation"], task["created_at"], task["arguments"]))
