"""A worker's turn at a blocked key: while it has the lease, it runs the key's records in order."""

from collections import deque
from dataclasses import dataclass

from kafka_retry.core.control import Control
from kafka_retry.core.decide import deadline_of
from kafka_retry.core.event import DEAD, DISCARDED, FINISHED, ORDER, Event, is_locked
from kafka_retry.core.holds import DEFERRED
from kafka_retry.core.order import (
    EMPTY,
    LEASE,
    Answer,
    Carried,
    KeyRow,
    Progress,
    Take,
    Verdict,
    stage_of,
)
from kafka_retry.settings import Settings
from kafka_retry.wire.codec import decode, encode
from kafka_retry.wire.headers import headers_of
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.sealing import why_locked
from kafka_retry.worker.engine.asking import OrderRequests
from kafka_retry.worker.engine.intake import Intake
from kafka_retry.worker.engine.job import Job, PastDeadline
from kafka_retry.worker.engine.outbound import Outbound
from kafka_retry.worker.engine.outcomes import Outcomes
from kafka_retry.worker.engine.partition import NOWHERE
from kafka_retry.worker.engine.queue import TaskQueue
from kafka_retry.worker.engine.queues import Queues
from kafka_retry.worker.recovery.poison import PoisonDetector

SURE_FOR = 0.7 * LEASE  # the rest allows for clocks that differ
_RENEW_AFTER = LEASE / 5
_REPORT_AFTER = 0.5  # which is how much of a drain a crash can repeat
_LOOK_INTERVAL = 0.1
# A copy waits in memory for a dead holder's lease to run out, since a poison task is known by its
# offset, which a hold would change.
_LONGEST_WAIT = 1.5 * LEASE
_READ_AHEAD = 8 * 1024 * 1024  # bytes, shared among all turns
_LEAST_READ, _MOST_READ = 8 * 1024, 256 * 1024


@dataclass
class Turns:
    settings: Settings
    control: Control
    intake: Intake
    queues: Queues
    outbound: Outbound
    outcomes: Outcomes
    poison: PoisonDetector
    requests: OrderRequests

    def __post_init__(self) -> None:
        self.all: dict[Turn, None] = {}
        self.to_go_on: deque[Turn] = deque()
        self.bytes = 0  # read ahead
        self.stopping = False
        self._look_at = 0.0

    @property
    def busy(self) -> bool:
        return any(not turn.only_waits_for_a_thread for turn in self.all)

    def ask(self, queue: TaskQueue, key_id: str, copy: Job | None = None) -> None:
        """For the copy of a first task that has come due, or to take up a stranded key."""
        self.requests.ask(_Taking(self, queue, key_id, copy, new_id()))

    def job_for(self, task: Event, value: bytes | None = None) -> Job:
        """For a task that no record in Kafka carries yet."""
        value = value or encode(task, self.settings.keyring)
        job = Job(NOWHERE, -1, None, value, headers_of(task), task["created_at"], 0.0)
        job.event = task
        return job

    def step(self, now: float) -> None:
        while self.to_go_on:
            self.to_go_on.popleft().go_on(now)
        if self.all and now >= self._look_at:
            self._look_at = now + _LOOK_INTERVAL
            for turn in list(self.all):
                turn.look(now)

    def admit(self, queue: TaskQueue, job: Job, now: float) -> None:
        """It is first, and has its key's lease. Whatever becomes of it is now the key's fate."""
        job.deadline = deadline_of(job.event, queue.handler.in_force.policy) or job.deadline
        if self.control.is_marked(job.event):
            self.outcomes.close_marked(job, now)
        elif is_locked(job.event):
            self.outcomes.hold_unfit(job, why_locked(job.event), now)
        elif self.poison.is_looking and self.poison.is_guilty(job):
            self.outcomes.bury_poison(job, now)
        elif job.deadline < now:
            self.outcomes.not_attempted(queue.handler, job, PastDeadline(), now)
        elif self.queues.must_hold_all(queue):
            self.outcomes.step_aside(queue, job, now)
        elif self.stopping or (job.offset < 0 and self.poison.watches(queue)):
            self.outcomes.move(job, now)  # which gives it an offset, for the detector to go by
        else:
            self.queues.put(queue, job, job.queued_at or now)


@dataclass(eq=False)
class _Taking:
    turns: Turns
    queue: TaskQueue
    key_id: str
    copy: Job | None
    holder: str
    asked_at: float = 0.0

    def request(self, now: float) -> Take | None:
        self.asked_at, copy = now, self.copy
        if not copy:
            return Take(self.key_id, self.holder)
        take = Take(self.key_id, self.holder, copy.event["task_id"], stage_of(copy.event))
        return take if copy in self.queue.awaiting_key else None

    def answered(self, answer: Answer, now: float) -> None:
        turns, queue, copy = self.turns, self.queue, self.copy
        if copy and answer.verdict is Verdict.WAIT and now < copy.queued_at + _LONGEST_WAIT:
            turns.requests.ask_at(self, now + min(max(now - copy.queued_at, 0.01), 0.5))
            return
        if copy and not turns.queues.stop_awaiting(queue, copy):
            if answer.row:  # the copy is back in Kafka, and still carries the key on
                Turn(turns, queue, answer, self.asked_at).give_back(copy)
        elif answer.row:
            Turn(turns, queue, answer, self.asked_at).begin(copy, now)
        elif copy and answer.verdict is Verdict.WAIT:
            turns.outcomes.hold(queue.handler, copy, DEFERRED, now)
        elif copy and answer.verdict is Verdict.UNKNOWN and copy.event["kind"] != DISCARDED:
            leave_order(copy)  # its place went with another database
            turns.admit(queue, copy, now)
        elif copy and turns.control.canceller(copy.event):  # while it waited for the lease
            turns.outcomes.close_marked(copy, now)
        elif copy:
            turns.outbound.settle(copy)


def leave_order(job: Job) -> None:
    job.event["extra"] = {name: v for name, v in job.event["extra"].items() if name != ORDER}


@dataclass(eq=False)
class _Step:
    """One record of a turn."""

    job: Job
    positions: range
    stage: int
    is_finished: bool = False
    is_written: bool = False  # Kafka has all that follows from it


class Turn:
    """It lasts until the key is free or Kafka carries its first, and no attempt's thread lives."""

    def __init__(self, turns: Turns, queue: TaskQueue, granted: Answer, asked_at: float) -> None:
        assert granted.row
        self._turns, self._queue = turns, queue
        self._row: KeyRow = granted.row
        self._holder, self._may_have_run = granted.row.holder, granted.may_have_run
        self._asked_at, self.sure_until = asked_at, asked_at + SURE_FOR
        self._steps: deque[_Step] = deque()  # until the table knows that they are finished
        self._upcoming: deque[tuple[int, bytes]] = deque()
        self._read_to = self._row.head
        self._copy: Job | None = None  # which stays unsettled while the table relies on it
        self._attempt: Job | None = None  # the last, whose thread may outlive its timeout
        self._asked: Progress | None = None
        self._has_told = False  # that Kafka carries the first
        self._is_lost = False
        turns.all[self] = None

    @property
    def only_waits_for_a_thread(self) -> bool:
        attempt = self._attempt
        is_hung = attempt is not None and attempt.written_off and self._thread_lives
        return is_hung and (self._has_told or self._steps[-1].is_finished)

    def begin(self, copy: Job | None, now: float) -> None:
        if not copy:
            self._turns.requests.ask(self)
            return
        self._copy = copy
        self.adopt(copy, copy)
        if copy.event["kind"] == DISCARDED:  # whose history its command has written
            self.ended(copy, copy.event)
            self.written(copy)
        else:
            self._turns.admit(self._queue, copy, now)

    def adopt(self, job: Job, attempt: Job) -> None:
        """Make `job` the first step. Its attempt may have begun before the key was blocked."""
        self._add(job, range(self._row.head, self._row.first_end))
        self._attempt, self._read_to = attempt, self._row.first_end

    def give_back(self, copy: Job) -> None:
        """It is left in Kafka, unsettled."""
        if not self._steps:
            self.adopt(copy, copy)
        self._copy = None
        self.written(copy)

    def ended(self, job: Job, event: Event) -> None:
        """`event` is about to be written for the present step."""
        step, goes_on = self._steps[-1], self._queue.handler.continues_after_death
        step.stage = stage_of(event)
        if goes_on and event["kind"] == DEAD:
            leave_order(job)
            event["extra"] = job.event["extra"]
        if event["kind"] in FINISHED or (goes_on and event["kind"] == DEAD):
            step.is_finished = True
            self._turns.to_go_on.append(self)

    def written(self, job: Job) -> None:
        next(step for step in self._steps if step.job is job).is_written = True
        job.turn = None
        if self._steps[-1].is_written:
            self._turns.requests.ask(self)

    def go_on(self, now: float) -> None:
        """Start the next record, if it is time to."""
        if not self._is_between_records:
            return
        if not self._upcoming:
            if self._read_to < self._row.tail:
                self._turns.requests.ask(self)
            return
        position, value = self._upcoming.popleft()
        self._turns.bytes -= len(value)
        task = decode(value, self._turns.settings.keyring)
        task["due_at"] = now
        while self._turns.control.is_superseded(task):  # by a copy that a crash cut off
            task["generation"] += 1
        job = self._attempt = self._turns.job_for(task, None if task["generation"] else value)
        self._add(job, range(position, position + len(value)))
        self._turns.admit(self._queue, job, now)

    def look(self, now: float) -> None:
        steps, since = self._steps, now - self._asked_at
        has_news = bool(steps) and steps[0].is_finished and steps[0].is_written
        if since >= (_REPORT_AFTER if has_news else _RENEW_AFTER):
            self._turns.requests.ask(self)
        elif self._attempt and self._attempt.written_off and not self._thread_lives:
            self._attempt = None
            self._turns.requests.ask(self)
            self.go_on(now)

    def request(self, now: float) -> Progress | None:
        if self._is_lost or self not in self._turns.all:
            self._end_if_written(now)
            return None
        finished = []
        for step in self._steps:
            is_running = step is self._steps[-1] and self._thread_lives
            if not (step.is_finished and step.is_written) or is_running:
                first: _Step | None = step
                break
            finished.append(step.positions.start)
        else:
            first = None
        carried = None
        if first and first.is_written and not first.is_finished:
            carried = Carried(first.positions.stop, first.job.event["task_id"], first.stage)
        unstarted = self._upcoming[0][0] if self._upcoming else self._read_to
        self._asked_at, self._asked = (
            now,
            Progress(
                self._row.id,
                self._holder,
                finished,
                first.positions.start if first else unstarted,
                carried,
                bool(carried) and not self._thread_lives,
                range(self._read_to, self._read_to + self._wanted_bytes()),
            ),
        )
        return self._asked

    def answered(self, answer: Answer, now: float) -> None:
        asked, turns = self._asked, self._turns
        assert asked
        if not answer.row:
            self._is_lost, self.sure_until = True, 0.0
            self._end_if_written(now)
            return
        self._row, self.sure_until = answer.row, self._asked_at + SURE_FOR
        self._has_told = bool(asked.carried)
        for _ in asked.finished:
            self._steps.popleft()
        if self._copy and (asked.finished or asked.carried):
            turns.outbound.settle(self._copy)
            self._copy = None
        if asked.lets_go or answer.row.state == EMPTY:
            self._end()
            return
        if answer.read:
            self._upcoming.extend(answer.events)
            turns.bytes += sum(len(value) for _, value in answer.events)
            last, value = answer.events[-1] if answer.events else (0, b"")
            self._read_to = max(answer.read.stop, last + len(value))
        if not (self._steps or self._upcoming):
            turns.requests.ask(self)  # past records that were cancelled
        self.go_on(now)

    @property
    def _thread_lives(self) -> bool:
        return self._attempt in self._queue.running

    @property
    def _is_between_records(self) -> bool:
        is_free = not self._steps or (self._steps[-1].is_finished and not self._thread_lives)
        return is_free and not self._is_lost and self in self._turns.all

    def _add(self, job: Job, positions: range) -> None:
        job.turn = self
        job.may_have_run |= self._may_have_run
        self._steps.append(_Step(job, positions, stage_of(job.event)))

    def _wanted_bytes(self) -> int:
        turns = self._turns
        if self._upcoming or not self._is_between_records or turns.bytes > 2 * _READ_AHEAD:
            return 0
        return min(max(_READ_AHEAD // len(turns.all), _LEAST_READ), _MOST_READ)

    def _end_if_written(self, now: float) -> None:
        """Without the lease, the table may still rely on the copy, so that goes back to Kafka."""
        if self in self._turns.all and all(step.is_written for step in self._steps):
            if self._copy:
                self._turns.outcomes.move(self._copy, now)
            self._end()

    def _end(self) -> None:
        self._turns.bytes -= sum(len(value) for _, value in self._upcoming)
        del self._turns.all[self]
