"""Attempts that have ended, on their way back to the loop."""

import time
from collections import deque

from kafka_retry.bell import Bell
from kafka_retry.worker.engine.job import Job, Result
from kafka_retry.worker.engine.queue import TaskQueue

STALL = 5.0  # after which the group may have given our partitions to another worker


class Done:
    def __init__(self) -> None:
        self._ended: deque[tuple[TaskQueue, Job, Result, float]] = deque()
        self._bell = Bell()
        self._sure_until = 0.0

    def put(self, queue: TaskQueue, job: Job, result: Result) -> None:
        queue.done(job)
        self._ended.append((queue, job, result, time.time()))
        self._bell.ring()

    def start(self, queue: TaskQueue) -> Job | None:
        """The queue's next job. If the whole process has been frozen, its partition may have gone
        to another worker, which has then run it."""
        if (job := queue.take(now := time.time())) and now > self._sure_until:
            job.may_have_run = True
        return job

    def ring(self) -> None:
        self._bell.ring()

    def take(self, wait: float) -> list[tuple[TaskQueue, Job, Result, float]]:
        self._sure_until = time.time() + STALL
        self._bell.wait(0 if self._ended else wait)
        return [self._ended.popleft() for _ in range(len(self._ended))]
