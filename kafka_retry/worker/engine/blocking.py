"""A partition's owner puts records in the key table: to block their key, or to wait behind it."""

from dataclasses import dataclass

from kafka_retry.core.event import ORDER, Event
from kafka_retry.core.order import Answer, Store, Verdict, Waiting, key_id
from kafka_retry.handlers.records import record_key
from kafka_retry.wire.codec import encode
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import history_write
from kafka_retry.worker.engine.job import Job, Result
from kafka_retry.worker.engine.partition import Ownership
from kafka_retry.worker.engine.records import RecordJob, Stage
from kafka_retry.worker.engine.turns import Turn

_MOST_RECORDS, _MOST_BYTES = 1000, 1024 * 1024
_PATIENCE = 1.0
_PATIENT_PAUSE, _FULL_PAUSE = 0.05, 1.0
_WAITS = "it waits for an earlier record with its key"


@dataclass(eq=False)
class Blocking:
    """For the first record in a key's line, whose key may be blocked."""

    job: RecordJob
    since: float

    def __post_init__(self) -> None:
        self._partition = self.job.partition
        self._source, self._key_id = self._partition.source, key_id(self._partition.id, self._key)
        self._turns = self._source.turns
        self._jobs: list[RecordJob] = []
        self._asked_at = 0.0
        self._holder = ""

    def request(self, now: float) -> Store | None:
        partition = self._partition
        self._mark_as_being_stored([])
        if not self._is_wanted():
            partition.refused.discard(self)
            return None
        if partition.stage is not Stage.OPEN and partition.ownership is Ownership.OURS:
            self._turns.requests.ask_at(self, now + _PATIENT_PAUSE)
            return None
        self._mark_as_being_stored(self._chosen())
        tasks = [self._task(job, now) for job in self._jobs]
        self._asked_at, keyring = now, self._source.settings.keyring
        return Store(
            self._key_id,
            record_key(self._key),
            partition.owner,
            partition.writes,
            partition.committed,
            [
                Waiting(job.offset, task["task_id"], task["created_at"], encode(task, keyring))
                for job, task in zip(self._jobs, tasks, strict=True)
            ],
            self._holder,
            is_patient=now < self.since + _PATIENCE,
            despite_caps=self.job in self._source.queue.running,
        )

    def answered(self, answer: Answer, now: float) -> None:
        partition, requests = self._partition, self._turns.requests
        jobs, verdict = self._jobs, answer.verdict
        self._mark_as_being_stored([])
        (partition.refused.add if verdict is Verdict.FULL else partition.refused.discard)(self)
        if verdict is Verdict.REFUSED and partition.ownership is not Ownership.OURS:
            self._source.forget(self.job)
        elif verdict is Verdict.REFUSED:
            self._source.opening.claim_again(partition)
            requests.ask(self)
        elif verdict in (Verdict.WAIT, Verdict.FULL):
            requests.ask_at(self, now + (_FULL_PAUSE if partition.refused else _PATIENT_PAUSE))
        else:
            partition.writes = max(partition.writes, answer.writes)
            self._follow(answer, jobs, now)

    @property
    def _key(self) -> bytes:
        return self.job.key or b""

    def _is_wanted(self) -> bool:
        is_in_hand = self._partition.offsets.taken.get(self.job.offset) is self.job
        return is_in_hand and self._partition.ownership is not Ownership.GONE

    def _chosen(self) -> list[RecordJob]:
        jobs, size = [self.job], self.job.size
        while (behind := jobs[-1].behind) and len(jobs) < _MOST_RECORDS and size < _MOST_BYTES:
            jobs.append(behind)
            size += behind.size
        return jobs

    def _follow(self, answer: Answer, jobs: list[RecordJob], now: float) -> None:
        assert answer.row
        if answer.verdict is Verdict.FREE:
            self._partition.blocked.discard(self._key_id)
            jobs = jobs[: answer.known]
        outbound, settings = self._turns.outbound, self._source.settings
        for job in jobs:
            # One that was stored before may have been cut off from its history by a crash.
            is_stored = job.offset >= answer.row.lowest_offset
            history = (history_write(job.event, settings),) if is_stored else ()
            self._source.leave_line(job, now, wake_the_next=job is jobs[-1])
            outbound.send(job, history)
        if not jobs:
            self._source.start(self.job, now)

    def _task(self, job: RecordJob, now: float) -> Event:
        task = self._source.task_of(job, now)
        task["extra"][ORDER] = self._key_id
        task["reason"] = "" if self._holder else _WAITS
        return task

    def _mark_as_being_stored(self, jobs: list[RecordJob]) -> None:
        for job in self._jobs:
            job.is_being_stored = False
        self._jobs = jobs
        for job in jobs:
            job.is_being_stored = True


class Blocker(Blocking):
    """For a record that has failed, or is still running as its partition is given up."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._holder = new_id()
        self._task_job: Job | None = None
        self._ended: tuple[Result | None, float] | None = None

    def ended(self, result: Result | None, now: float) -> None:
        """Its attempt. What follows is decided only once the key is blocked."""
        self._ended = result, now
        self._decide(now)

    def _is_wanted(self) -> bool:
        return super()._is_wanted() or self.job in self._source.queue.running

    def _chosen(self) -> list[RecordJob]:
        return [self.job]

    def _follow(self, answer: Answer, jobs: list[RecordJob], now: float) -> None:
        job, partition = self.job, self._partition
        partition.blocked.add(self._key_id)
        if answer.row and answer.row.holder == self._holder:
            self._task_job = self._turns.job_for(job.event)
            self._task_job.started_at = job.started_at
            Turn(self._turns, self._source.queue, answer, self._asked_at).adopt(self._task_job, job)
            self._decide(now)
        self._source.leave_line(job, now)
        self._turns.outbound.settle(job)

    def _decide(self, now: float) -> None:
        if self._task_job and self._ended:
            result, ended_at = self._ended
            self.job.blocking = None  # or the two would be a cycle, which is seldom collected
            self._turns.outcomes.end(self._source.queue, self._task_job, result, now, ended_at)
