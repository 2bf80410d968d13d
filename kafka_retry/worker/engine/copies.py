"""Ends the second copy of a task that a crash has made, or it would repeat every later attempt.

Both copies follow from one record, and so are written to one partition. Its owner remembers which
attempts it has lately carried on.
"""

from kafka_retry.core.event import Event
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.partition import Partition

_MOST_TASKS = 25_000  # in each half of the memory
_NEIGHBOURS = 32  # records whose writes share a key, so that they can share a request

# A task's mark, its attempts so far, and the place of the record that the last of them ran from.
_Carried = tuple[int, int, Partition, int]


class Copies:
    def __init__(self) -> None:
        self._newer: dict[str, _Carried] = {}
        self._older: dict[str, _Carried] = {}

    def remember(self, job: Job, event: Event) -> None:
        """`event` follows from the job's attempt, and is about to be written."""
        if job.offset < 0:  # no record of a tier stands for it
            return
        mark, id = _mark(event), event["task_id"]
        known = self._newer.get(id)
        if not (known and known[0] == mark and known[1] >= event["attempt"]):
            if len(self._newer) >= _MOST_TASKS:
                self._newer, self._older = {}, self._newer
            self._newer[id] = mark, event["attempt"], job.partition, job.offset

    def is_behind(self, task: Event) -> bool:
        """Whether another copy has made the retry that this one is waiting for."""
        known = self._newer.get(id := task["task_id"]) or self._older.get(id)
        return known is not None and 0 < task["attempt"] < known[1] and known[0] == _mark(task)

    def still_writing(self, task: Event) -> Job | None:
        """That other copy, if the broker has yet to acknowledge what follows from it."""
        *_, partition, offset = self._newer.get(id := task["task_id"]) or self._older[id]
        other = partition.offsets.taken.get(offset)
        return other if other and other.unacknowledged else None

    def forget(self) -> None:
        self._newer, self._older = {}, {}


def key_after(job: Job) -> bytes | None:
    """For the record that follows from this one, whichever worker writes it."""
    return b"%d:%d" % (job.partition.number, job.offset // _NEIGHBOURS) if job.offset >= 0 else None


def _mark(task: Event) -> int:
    """An id that a caller has chosen twice is two tasks, and a replay starts one anew."""
    return hash((task["generation"], task["created_at"], task["arguments"]))
