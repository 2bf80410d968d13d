"""The writes that follow from a record. It is settled when the broker has acknowledged them all."""

from collections.abc import Sequence
from dataclasses import replace

from kafka_retry.core.event import CALLER, DEAD, RETRYING, Event
from kafka_retry.observe.logs import log
from kafka_retry.settings import Settings
from kafka_retry.wire.headers import AGAIN, DUE_AT, FIRST_APPENDED_AT, write_time
from kafka_retry.wire.records import Write, history_write, writes_for
from kafka_retry.worker.engine.copies import Copies, key_after
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.partition import NOWHERE, Ownership

_MOST_BYTES = 32 * 1024 * 1024


class Outbound:
    def __init__(self, settings: Settings) -> None:
        self._unsent: list[tuple[Write, Job]] = []
        self.unacknowledged_bytes = 0
        self.attempts_ended = self.attempts_written = 0  # ever
        self.copies = Copies()
        self._followers: dict[Job, list[Job]] = {}  # copies, which settle only after it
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
        writes, kind = writes_for(event, self._settings, now), event["kind"]
        if _is_anothers(job):  # the new owner runs it again, and carries the task on
            self._send_with_history(job, writes[-1:])
            return
        if kind == RETRYING and not job.turn and self.copies.is_behind(job.event):
            self.end_copy(job, replace(writes[-1], headers={AGAIN: b""}))
            return
        self.copies.remember(job, event)
        if kind == RETRYING:
            writes[0].key = key_after(job)
        elif kind == DEAD:
            task_id, name, reason = event["task_id"], event["handler"][:200], event["reason"]
            log.warning(
                "task %s of %r is dead: %s", task_id, name, reason, extra={"task_id": task_id}
            )
        self._send_with_history(job, writes)

    def end_copy(self, job: Job, *history: Write) -> None:
        """Until the other copy's writes are acknowledged, a crash would need this one."""
        other = self.copies.still_writing(job.event)
        self.send(job, history, also_awaits=int(other is not None))
        if other:
            self._followers.setdefault(other, []).append(job)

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
        key = key_after(job) if job.key is None and DUE_AT in job.headers else job.key
        self.send(job, (Write(topic, job.value, key, job.headers),))

    def announce(self, write: Write) -> None:
        """A write that settles no job, and holds none back."""
        self.send(Job(NOWHERE, -1, None, None, {}, 0, 0), (write,))

    def send(self, job: Job, writes: tuple[Write, ...], also_awaits: int = 0) -> None:
        job.unacknowledged = len(writes) + also_awaits
        if not job.unacknowledged:
            self.settle(job)
            return
        self.attempts_ended += bool(job.started_at)
        self.unacknowledged_bytes += job.size
        for write in writes:
            self._unsent.append((write, job))

    def acknowledged(self, job: Job) -> None:
        job.unacknowledged -= 1
        if not job.unacknowledged:
            self.unacknowledged_bytes -= job.size
            self.attempts_written += bool(job.started_at)
            for copy in self._followers.pop(job, ()) if self._followers else ():
                self.acknowledged(copy)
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
