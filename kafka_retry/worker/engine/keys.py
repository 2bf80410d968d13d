"""What the engine asks of the key table. A `unique` task can start once it has its key."""

from collections import deque
from functools import partial
from math import inf

from kafka_retry.core.control import CANCEL_TASK, Control
from kafka_retry.core.event import DEAD, KEY_NOTE, RETRYING, RUNNING, SUCCEEDED, WAITING, Event
from kafka_retry.core.holders import CLOSED, Done, Release, Request, Take
from kafka_retry.core.tiers import BROKER_TICK
from kafka_retry.worker.engine.intake import Intake
from kafka_retry.worker.engine.job import LONGEST_QUEUE, Job
from kafka_retry.worker.engine.queue import TaskQueue

_BATCH = 500

Asked = tuple[TaskQueue, Job] | None  # nobody waits for the answer to a release


class KeyRequests:
    def __init__(self, control: Control, intake: Intake) -> None:
        self._control, self._intake = control, intake
        self._releases: deque[Request] = deque()
        self._asking: dict[Job, TaskQueue] = {}
        self._under_way: list[tuple[Request, Asked]] = []

    def ask(self, queue: TaskQueue, job: Job) -> None:
        self._asking[job] = queue

    def release(self, job: Job, comes_back_at: float) -> None:
        """The task leaves this worker, and is still open."""
        self._asking.pop(job, None)
        if job.has_key_until:
            self._release(job, job.event, WAITING, comes_back_at, 0.0)

    def ended(self, job: Job, event: Event) -> None:
        """The task has had an attempt, or is finished without one."""
        self._asking.pop(job, None)
        if event["kind"] == RETRYING:
            self.release(job, event["due_at"])
        else:
            has_run = job.started_at and event["outcome"]
            began_at = job.started_at + self._intake.skew if has_run else 0.0
            self._release(job, event, CLOSED, event["at"], began_at)

    def next_batch(self, now: float) -> list[Request]:
        """Nothing while the last one has not been answered."""
        if self._under_way or not (self._releases or self._asking):
            return []
        batch = self._under_way
        while self._releases and len(batch) < 2 * _BATCH:
            batch.append((self._releases.popleft(), None))
        for job in list(self._asking)[:_BATCH]:
            queue = self._asking.pop(job)
            batch.append((self._request(queue, job, now), (queue, job)))
        return [request for request, _ in batch]

    def answered(self, succeeded: bool) -> list[Asked]:
        """Who asked for each request of the last batch."""
        batch, self._under_way = self._under_way, []
        if not succeeded:
            self._releases.extend(request for request, asked in batch if not asked)
        return [asked for _, asked in batch]

    def last_releases(self) -> list[Request]:
        return list(self._releases)

    def done_before(self, note: Event) -> float:
        """When a direct call began. The earlier of two clocks' readings, which closes less."""
        by_the_broker = note["created_at"] - (note["at"] - note["started_at"])
        return min(by_the_broker, note["started_at"]) - BROKER_TICK

    def _request(self, queue: TaskQueue, job: Job, now: float) -> Request:
        task, skew, names = job.event, self._intake.skew, queue.handler.names
        if task["kind"] == KEY_NOTE:
            is_done = task["outcome"] == SUCCEEDED
            death = Release("", None, CLOSED, 0.0, 0.0, died=True)
            return Request(names, task["key"], Done(self.done_before(task)) if is_done else death)
        state, until = WAITING, task["due_at"]
        if until <= now:
            state, until = RUNNING, now + LONGEST_QUEUE + 2 * queue.handler.in_force.policy.timeout
        # The broker rounds down, so a task could seem older than an attempt that began before it.
        stored_by = task["created_at"] + BROKER_TICK
        # A replay asks for an attempt of its own, whatever has run since the task failed.
        failed_at = max(stored_by, task["at"] + skew if task["attempt"] > 1 else 0)
        # The holder may have been cancelled just before this task was made.
        knows_cancels = self._control.fresh_at + skew >= task["created_at"]
        take = Take(
            task["task_id"],
            task["created_at"],
            inf if task["generation"] else failed_at,
            state,
            until + skew,
            now + skew,
            partial(is_cancelled, self._control, names[0], task["key"]) if knows_cancels else None,
        )
        return Request(names, task["key"], take)

    def _release(self, job: Job, event: Event, state: str, until: float, began_at: float) -> None:
        until, died = until + self._intake.skew, event["kind"] == DEAD
        release = Release(event["task_id"], job.has_key_until or None, state, until, began_at, died)
        self._releases.append(Request(self._control.names(event["handler"]), event["key"], release))
        job.has_key_until = 0.0


def is_cancelled(control: Control, handler: str, key: str, task_id: str, created_at: float) -> bool:
    by_key = control.latest_cancel(handler, key)
    return (task_id,) in control.all(CANCEL_TASK) or bool(by_key and created_at <= by_key.cutoff)
