"""The writes that follow from a record. It is settled when the broker has acknowledged them all."""

from collections.abc import Sequence
from dataclasses import replace

from kafka_retry.core.event import CALLER, DEAD, RETRYING, Event
from kafka_retry.observe.logs import log
from kafka_retry.settings import Settings
from kafka_retry.wire.headers import AGAIN, FIRST_APPENDED_AT, write_time
from kafka_retry.wire.records import Write, history_write, writes_for
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.partition import NOWHERE, Ownership

_MOST_BYTES = 32 * 1024 * 1024


class Outbound:
    def __init__(self, settings: Settings) -> None:
        self._unsent: list[tuple[Write, Job]] = []
        self.unacknowledged_bytes = 0
        self._settings, self._topics = settings, settings.topics

    @property
    def full(self) -> bool:
        return self.unacknowledged_bytes > _MOST_BYTES

    def take(self) -> list[tuple[Write, Job]]:
        """The writes that the driver has yet to send, each with the job to acknowledge it to."""
        taken, self._unsent = self._unsent, []
        return taken

    def record(self, job: Job, event: Event, now: float) -> None:
        """Carry the job's task on as `event`."""
        writes = writes_for(event, self._settings, now)
        if _is_anothers(job):
            writes = writes[-1:]  # the new owner runs it again, and carries the task on
        elif event["kind"] == DEAD:
            task_id, name, reason = event["task_id"], event["handler"][:200], event["reason"]
            log.warning(
                "task %s of %r is dead: %s", task_id, name, reason, extra={"task_id": task_id}
            )
        self._send_with_history(job, writes)

    def note(self, job: Job, *events: Event, aside: Sequence[Event] = ()) -> None:
        """Settle the job with history alone: something else carries its task on, or nothing.

        Those `aside` say nothing of where their task stands now.
        """
        asides = (replace(write, headers={AGAIN: b""}) for write in self._history(aside))
        self._send_with_history(job, (*self._history(events), *asides))

    def forward(self, job: Job, now: float) -> None:
        """Write the record, unchanged, to the tier that fits the time it has left."""
        if _is_anothers(job):
            self.settle(job)
            return
        if FIRST_APPENDED_AT not in job.headers:
            job.headers[FIRST_APPENDED_AT] = write_time(job.appended_at)
        topic = self._topics.for_wait(job.wake_at - now)
        self.send(job, (Write(topic, job.value, job.key, job.headers),))

    def announce(self, write: Write) -> None:
        """A write that settles no job, and holds none back."""
        self.send(Job(NOWHERE, -1, None, None, {}, 0, 0), (write,))

    def send(self, job: Job, writes: tuple[Write, ...]) -> None:
        if not writes:
            self.settle(job)
            return
        job.unacknowledged = len(writes)
        self.unacknowledged_bytes += job.size
        for write in writes:
            self._unsent.append((write, job))

    def acknowledged(self, job: Job) -> None:
        job.unacknowledged -= 1
        if not job.unacknowledged:
            self.unacknowledged_bytes -= job.size
            last, job.afterwards = job.afterwards, None
            if last:
                self.send(job, (last,))
            else:
                self.settle(job)

    def settle(self, job: Job) -> None:
        if job.turn:
            job.turn.written(job)
            return
        job.partition.offsets.settle(job.offset)
        if job.settles_too:
            self.settle(job.settles_too)

    def _history(self, events: Sequence[Event]) -> tuple[Write, ...]:
        return tuple(history_write(event, self._settings) for event in events)

    def _send_with_history(self, job: Job, writes: tuple[Write, ...]) -> None:
        """A caller does not wait for its own history write, so that is made again here."""
        task = job.event
        if task["actor"] == CALLER and task["kind"] == RETRYING:
            writes += (
                replace(history_write(task, self._settings, job.value), headers={AGAIN: b""}),
            )
        self.send(job, writes)


def _is_anothers(job: Job) -> bool:
    """Its partition's new owner reads it again. With a key's lease, that copy will be stale."""
    return job.partition.ownership is Ownership.GONE and not job.turn
