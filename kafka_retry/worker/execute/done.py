"""Attempts that have ended, on their way back to the loop."""

import time
from collections import deque
from collections.abc import Iterator

from kafka_retry.bell import Bell
from kafka_retry.worker.engine.job import CONSUMED, Job, Result
from kafka_retry.worker.engine.queue import TaskQueue
from kafka_retry.worker.engine.records import RecordJob
from kafka_retry.worker.engine.source import Source

STALL = 5.0  # after which the group may have given our partitions to another worker


class Done:
    def __init__(self) -> None:
        self._ended: deque[tuple[TaskQueue, Job, Result, float]] = deque()
        self._consumed: dict[Source, list[RecordJob]] = {}
        self._bell = Bell()
        self._sure_until = 0.0
        self.allowance = 0  # of attempts that may end before the next commit

    def put(self, queue: TaskQueue, job: Job, result: Result) -> None:
        queue.done(job)
        now = time.time()
        if result is not CONSUMED or type(job) is not RecordJob:
            self._ended.append((queue, job, result, now))
            self._bell.ring()
            return
        job.duration = now - job.started_at
        self._consumed.setdefault(job.partition.source, []).append(job)
        if job.behind or not queue.records:  # or else nothing waits for the loop to hear of it
            self._bell.ring()

    def take_consumed(self) -> Iterator[tuple[Source, list[RecordJob]]]:
        """Records that succeeded at once, which are many, and so are dealt with together."""
        for source, jobs in list(self._consumed.items()):
            if taken := jobs[:]:
                del jobs[: len(taken)]
                yield source, taken

    def start(self, queue: TaskQueue) -> Job | None:
        """The queue's next job. If the whole process has been frozen, its partition may have gone
        to another worker, which has then run it."""
        if len(self._ended) >= self.allowance:
            return None
        if (job := queue.take(now := time.time())) and now > self._sure_until:
            job.may_have_run = True
        return job

    def ring(self) -> None:
        self._bell.ring()

    def take(self, wait: float) -> list[tuple[TaskQueue, Job, Result, float]]:
        self._sure_until = time.time() + STALL
        self._bell.wait(0 if self._ended else wait)
        self.allowance -= (count := len(self._ended))
        return [self._ended.popleft() for _ in range(count)]
