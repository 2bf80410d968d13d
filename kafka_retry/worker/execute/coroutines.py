"""Runs `async` handlers on one event loop."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from contextvars import Context
from functools import partial
from math import inf

from kafka_retry.calling.sender import Sender
from kafka_retry.worker.engine.job import Deferred, Job
from kafka_retry.worker.engine.queue import TaskQueue
from kafka_retry.worker.execute.attempt import attempt_async
from kafka_retry.worker.execute.done import Done
from kafka_retry.worker.execute.event_loop import BorrowedLoop, OwnLoop


class Coroutines:
    """Uses the service's own event loop if given one, and otherwise starts its own."""

    def __init__(self, done: Done, sender: Sender, loop: asyncio.AbstractEventLoop | None) -> None:
        self._done, self._sender = done, sender
        self._borrowed = loop
        self._host: OwnLoop | BorrowedLoop | None = None
        self.unanswered_since = inf
        self._tasks: dict[Job, asyncio.Task[None]] = {}
        self._called: set[TaskQueue] = set()

    def wake(self, queue: TaskQueue) -> None:
        if queue not in self._called:
            self._called.add(queue)
            if not self._host:
                self._host = BorrowedLoop(self._borrowed) if self._borrowed else OwnLoop()
            self._host.loop.call_soon_threadsafe(self._fill, queue)

    def ping(self) -> None:
        loop = self._host.loop if self._host else self._borrowed
        if loop and self.unanswered_since == inf:
            self.unanswered_since = time.monotonic()
            with suppress(RuntimeError):  # the service has closed its loop
                loop.call_soon_threadsafe(setattr, self, "unanswered_since", inf)

    def cancel(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if task := self._tasks.get(job):
                task.get_loop().call_soon_threadsafe(task.cancel)

    def close(self) -> None:
        with suppress(RuntimeError):  # the service has closed its loop already
            self.cancel(list(self._tasks))
            if self._host:
                self._host.close()

    def _fill(self, queue: TaskQueue) -> None:
        self._called.discard(queue)
        while job := self._done.start(queue):
            task = self._tasks[job] = asyncio.create_task(self._run(queue, job), context=Context())
            task.add_done_callback(partial(self._on_done, queue, job), context=Context())

    async def _run(self, queue: TaskQueue, job: Job) -> None:
        job.started_at = time.time()
        try:
            result = await attempt_async(queue.handler, job, self._sender)
        except (Exception, SystemExit) as error:  # in our own code; the slot must still come free
            result = error
        self._tasks.pop(job, None)
        self._done.put(queue, job, result)

    def _on_done(self, queue: TaskQueue, job: Job, _: object) -> None:
        if self._tasks.pop(job, None):  # somebody cancelled it before its first step
            self._done.put(queue, job, Deferred())
        self._fill(queue)
