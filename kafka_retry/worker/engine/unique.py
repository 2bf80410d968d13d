"""What follows from each answer of the key table."""

from dataclasses import dataclass

from kafka_retry.core.control import Control, Entry
from kafka_retry.core.event import CALLER, RUNNING
from kafka_retry.core.holders import Answer, Verdict
from kafka_retry.core.holds import DEFERRED
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import put_cancel
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.keys import KeyRequests
from kafka_retry.worker.engine.outbound import Outbound
from kafka_retry.worker.engine.outcomes import Outcomes
from kafka_retry.worker.engine.queue import TaskQueue
from kafka_retry.worker.engine.queues import Queues

_DONE = "a later call succeeded"


@dataclass
class KeyAnswers:
    _settings: Settings
    _control: Control
    _queues: Queues
    _requests: KeyRequests
    _outbound: Outbound
    _outcomes: Outcomes

    def take_in(self, answers: list[Answer] | None, now: float) -> None:
        """For the last batch. `None` means that the database has failed."""
        for index, asked in enumerate(self._requests.answered(answers is not None)):
            if not asked:
                continue
            queue, job = asked
            answer = answers[index] if answers else None
            if answer and answer.verdict is Verdict.TAKEN and answer.row.state == RUNNING:
                job.has_key_until = answer.row.until
            if not self._queues.stop_awaiting(queue, job):
                self._requests.release(job, now)
            elif answer:
                self._follow(queue, job, answer, now)
            else:
                self._outcomes.hold(queue.handler, job, DEFERRED, now)

    def _follow(self, queue: TaskQueue, job: Job, answer: Answer, now: float) -> None:
        task, (verdict, row) = job.event, answer
        if verdict is Verdict.TAKEN:  # so that a cancel spares the later tasks merged into it
            task["created_at"] = row.created_at
        if verdict is Verdict.NOTED:
            self._outbound.settle(job)
        elif verdict is Verdict.TO_CANCEL:
            before = self._requests.done_before(task)
            marker = put_cancel(self._settings, task["handler"], task["key"], _DONE, CALLER, before)
            self._outbound.send(job, (marker,))
        elif self._control.is_marked(task):
            self._outcomes.close_marked(job, now)
        elif verdict is Verdict.DONE:
            self._outcomes.cancel(job, Entry(_DONE, CALLER, now), now)
        elif verdict is Verdict.MERGED:
            self._outcomes.merge(job, row.task_id, now)
        elif job.has_key_until:
            self._queues.put(queue, job, job.queued_at)
        elif verdict is Verdict.TAKEN:
            self._outcomes.wait_until_due(job, now)
        else:
            self._outcomes.hold(queue.handler, job, DEFERRED, now)
