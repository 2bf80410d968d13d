"""Attempts that have ended, on their way back to the loop."""

import time
from collections import deque

from kafka_retry.bell import Bell
from kafka_retry.worker.engine.job import Job, Result
from kafka_retry.worker.engine.queue import TaskQueue


class Done:
    def __init__(self) -> None:
        self._ended: deque[tuple[TaskQueue, Job, Result, float]] = deque()
        self._bell = Bell()

    def put(self, queue: TaskQueue, job: Job, result: Result) -> None:
        queue.done(job)
        self._ended.append((queue, job, result, time.time()))
        self._bell.ring()

    def ring(self) -> None:
        self._bell.ring()

    def take(self, wait: float) -> list[tuple[TaskQueue, Job, Result, float]]:
        self._bell.wait(0 if self._ended else wait)
        return [self._ended.popleft() for _ in range(len(self._ended))]
