"""The topics of one handler that consumes: many keys at once, and each key's records in order.

A record waits in its key's line until the one before it has ended. Then it joins the handler's
queue, unless its key may be blocked, which only the key table can tell.
"""

from collections.abc import Iterable, Mapping
from itertools import groupby
from math import inf
from typing import Any

from kafka_retry.core.control import CANCEL_TASK
from kafka_retry.core.event import Event
from kafka_retry.core.offsets import Commit, Name
from kafka_retry.core.order import key_id, source_id
from kafka_retry.handlers.consuming import TopicHandler
from kafka_retry.handlers.records import record_id
from kafka_retry.settings import Settings
from kafka_retry.wire.records import Record
from kafka_retry.worker.engine.blocking import Blocker, Blocking
from kafka_retry.worker.engine.job import CONSUMED, Deferred, Poison, Result
from kafka_retry.worker.engine.opening import REVIEW_INTERVAL, Opening
from kafka_retry.worker.engine.partition import Ownership
from kafka_retry.worker.engine.reading import Reading
from kafka_retry.worker.engine.records import RecordJob, SourcePartition, Stage
from kafka_retry.worker.engine.turns import Turns

# Records behind a slow key are kept too, so that the reading can go on to other keys.
_MOST_IN_LINES = 10_000
_MOST_BYTES = 16 * 1024 * 1024
_DEFERRED_PAUSE = 0.2


class Source(Reading[SourcePartition]):
    def __init__(
        self,
        settings: Settings,
        handler: TopicHandler,
        declared: Mapping[str, Any],
        turns: Turns,
        sure_for: float,
    ) -> None:
        """`declared` is its entry on the control topic."""
        super().__init__()
        self.settings, self.handler, self.turns, self.queues = (
            settings,
            handler,
            turns,
            turns.queues,
        )
        self.group: str = declared["group"]
        self.first_partitions: dict[str, int] = declared["first"]
        self.id = source_id(settings.namespace, self.group)
        self.queue = turns.queues.find(handler, "")
        self._notes_of_lost: dict[Name, str] = {}  # the poison detector's, until an assignment
        self.opening = Opening(self, sure_for)

    def assign(self, commits: Mapping[Name, Commit | None], now: float) -> list[SourcePartition]:
        self.lose([p for p in self.partitions.values() if p.name in commits])
        notes, self._notes_of_lost = self._notes_of_lost, {}
        for name, commit in commits.items():
            self.partitions[name] = self.opening.new_partition(name, commit, notes.get(name), now)
            self.pause(self.partitions[name], -inf)
        return [self.partitions[name] for name in commits]

    def give_up(self, partitions: list[SourcePartition]) -> None:
        """Start nothing more from them. What is running goes on."""
        self.revoke(partitions)
        for partition in partitions:
            self._put_back(partition)

    def block_running(self, partitions: list[SourcePartition], now: float) -> None:
        """So that their next owner starts nothing behind a record that is still running here."""
        for job in self._running(partitions):
            if self._is_ordered(job) and not job.blocking:
                self._block(job, now)

    def has_unblocked(self, partitions: list[SourcePartition]) -> bool:
        return any(job.is_in_line and self._is_ordered(job) for job in self._running(partitions))

    def lose(self, partitions: list[SourcePartition]) -> None:
        self.give_up(partitions)
        for partition in partitions:
            self._notes_of_lost[partition.name] = self.turns.poison.note(partition, leaving=True)
            partition.ownership = Ownership.GONE
            del self.partitions[partition.name]

    def close(self, partition: SourcePartition, stage: Stage) -> None:
        """Go back to an earlier stage."""
        partition.stage, partition.sure_until = stage, 0.0
        self._put_back(partition)

    def stop(self) -> None:
        for partition in self.owned():
            self._put_back(partition)

    @property
    def room(self) -> int:
        """For about this many more records. It is below zero if too many have been taken."""
        limit, partitions = self.queue.quota.limit, self.partitions.values()
        if self.turns.stopping or self.turns.outbound.full or not limit:
            return -limit - 1
        in_hand, size = sum(len(p.offsets.taken) for p in partitions), self._bytes()
        by_size = (_MOST_BYTES - size) * (in_hand + 1) // (size + 1)
        return min(limit - len(self.queue.records), _MOST_IN_LINES + limit - in_hand, by_size)

    def resume(self, now: float) -> list[SourcePartition]:
        """A partition stays paused for as long as anything keeps its records from starting.

        Even with no room it is read up to its next record, whose age says when that will expire.
        """
        if not self._paused:
            return []
        shut = {p for p in self._paused if now >= p.sure_until or p.refused or self._has_all(p)}
        if self.room <= 0:
            shut |= {p for p in self._paused if p.head_appended_at is not None}
        self._paused -= shut
        resumed = super().resume(now)
        self._paused |= shut
        return resumed

    def read(self, records: Iterable[Record], now: float) -> None:
        if self.room < 0:
            self.decline(records)
            return
        partitions, is_ordered, firsts = self.partitions, self.handler.is_ordered, []
        for name, its_records in groupby(records, _name_of):
            if not (partition := partitions.get(name)) or partition.resume_at is not None:
                continue
            offsets, lines, blocked = partition.offsets, partition.lines, partition.blocked
            last_wanted = -1 if partition.refused else partition.last_wanted
            for record in its_records:
                if (offset := record.offset()) > last_wanted:
                    offsets.skip_to(offset)
                    self.decline([record])
                    break
                if not offsets.wants(offset):
                    continue
                offsets.take(offset, job := RecordJob(partition, offset, record))
                partition.bytes += job.size
                if (key := job.key) is None or not is_ordered:
                    firsts.append(job)
                    continue
                if key in lines:
                    lines[key].behind = job
                elif blocked and key_id(partition.id, key) in blocked:
                    self.turns.requests.ask(Blocking(job, now))
                else:
                    firsts.append(job)
                lines[key] = job
        self._queue(firsts, now)

    def start(self, job: RecordJob, now: float) -> None:
        """It is first in its line, and its key is free."""
        partition = job.partition
        if partition.ownership is Ownership.OURS and not self.turns.stopping:
            self._queue([job], now)
        else:
            self._put_back(partition)

    def succeeded(self, jobs: list[RecordJob], now: float) -> None:
        """Records whose first attempt has, and which so make no task."""
        queue, durations = self.queue, []
        for job in jobs:
            if job.blocking or job.written_off:  # it has become a task meanwhile
                self.queues.remove_records(queue, 1, job.written_off)
                if not job.written_off:
                    self.ended(job, CONSUMED, now)
                continue
            durations.append(job.duration)
            job.partition.offsets.settle(job.offset)
            self.leave_line(job, now)
        self.queues.remove_records(queue, len(durations))
        self.turns.outcomes.attempts += len(durations)
        self.handler.metrics.count_consumed(durations)
        for duration in durations if queue.breaker else ():
            self.queues.record_success(queue, duration, now)

    def ended(self, job: RecordJob, result: Result | None, now: float) -> None:
        """Its attempt, in any other way. With no result, it will run again."""
        partition = job.partition
        if job.blocking:
            job.blocking.ended(result, now)
        elif isinstance(result, Deferred):
            job.started_at = 0.0
            self._put_back(partition, now + _DEFERRED_PAUSE)
        elif self._is_ordered(job):
            self._block(job, now).ended(result, now)
        else:
            self.leave_line(job, now)
            if partition.ownership is not Ownership.GONE:  # or its new owner runs it again
                task = self.turns.job_for(self.task_of(job, now))
                task.started_at, task.settles_too = job.started_at, job
                self.turns.outcomes.end(self.queue, task, result, now)

    def leave_line(self, job: RecordJob, now: float, wake_the_next: bool = True) -> None:
        partition, job.is_in_line = job.partition, False
        partition.bytes -= job.size
        if not job.behind:
            partition.lines.pop(job.key, None)  # type: ignore[arg-type]
        elif wake_the_next:
            self._wake(job.behind, now)
        job.behind = None

    def forget(self, job: RecordJob) -> None:
        """Its partition's next owner will read it again."""
        job.is_in_line = False

    def task_of(self, job: RecordJob, now: float) -> Event:
        """Dated now, by the broker's clock, as cancels are."""
        task = job.event
        task["created_at"], task["at"] = now + self.turns.intake.skew, now
        self.handler.complete(task)
        return task

    def sweep(self, now: float) -> None:
        if not self.queue.quota.limit and self.queue.records:  # it is paused
            self.stop()
        self.opening.look(now)

    def all_read(self) -> bool:
        """For a worker that only runs what is there."""
        return all(
            p.stage is Stage.STOPPED
            or not self.queue.quota.limit
            or bool(p.refused)
            or (p.stage is Stage.OPEN and self._has_all(p) and not p.offsets.taken)
            for p in self.owned()
        )

    def _has_all(self, partition: SourcePartition) -> bool:
        return partition.offsets.position > partition.last_wanted

    def _is_ordered(self, job: RecordJob) -> bool:
        return self.handler.is_ordered and job.key is not None

    def _bytes(self) -> int:
        return sum(partition.bytes for partition in self.partitions.values())

    def _running(self, partitions: list[SourcePartition]) -> list[RecordJob]:
        jobs = self.queue.running.copy()
        return [job for job in jobs if isinstance(job, RecordJob) and job.partition in partitions]

    def _wake(self, job: RecordJob, now: float) -> None:
        """It has become first in its line."""
        partition = job.partition
        if partition.blocked and key_id(partition.id, job.key or b"") in partition.blocked:
            self.turns.requests.ask(Blocking(job, now))
        else:
            self.start(job, now)

    def _queue(self, jobs: list[RecordJob], now: float) -> None:
        poison, control = self.turns.poison, self.turns.control
        for job in list(filter(poison.is_guilty, jobs)) if poison.is_looking else ():
            jobs.remove(job)
            job.started_at = job.queued_at = now
            self.ended(job, Poison(), now)
        for job in list(filter(self._was_cancelled, jobs)) if control.has_markers else ():
            jobs.remove(job)
            job.started_at = job.queued_at = now
            self.ended(job, None, now)  # so it is a task again, and meets its marker
        self.queues.put_records(self.queue, jobs, now)

    def _was_cancelled(self, job: RecordJob) -> bool:
        """As a task, before a crash made its record be read again."""
        cancelled = self.turns.control.all(CANCEL_TASK)
        if not cancelled or job.offset >= job.partition.doubt_below:
            return False
        return (record_id(self.handler.name, job.kafka_record),) in cancelled

    def _block(self, job: RecordJob, now: float) -> Blocker:
        job.blocking = blocker = Blocker(job, now)
        self.turns.requests.ask(blocker)
        self.opening.review_by(now + REVIEW_INTERVAL)
        return blocker

    def _put_back(self, partition: SourcePartition, until: float = -inf) -> None:
        """Leave in Kafka all that has not started, to be read again."""
        self.queues.remove_records(self.queue, self.queue.withdraw_records(partition))
        jobs: Any = list(partition.offsets.taken.values())
        waiting = [j for j in jobs if j.is_in_line and not (j.started_at or j.is_being_stored)]
        self.release(waiting)
        partition.bytes -= sum(job.size for job in waiting)
        partition.lines.clear()
        for job in jobs:
            if job.is_in_line and job.offset in partition.offsets.taken and self._is_ordered(job):
                if last := partition.lines.get(job.key):
                    last.behind = job
                partition.lines[job.key], job.behind = job, None
        if partition.ownership is Ownership.OURS:
            self.pause(partition, until)
            partition.head_appended_at = waiting[0].appended_at if waiting else None


def _name_of(record: Record) -> Name:
    return record.topic(), record.partition()
