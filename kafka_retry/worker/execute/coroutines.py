"""Runs `async` handlers on one event loop."""

import asyncio
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from contextvars import Context
from math import inf

from kafka_retry.handlers.arguments import Unfit
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.queue import TaskQueue
from kafka_retry.worker.execute.attempt import Services, attempt_async
from kafka_retry.worker.execute.done import Done


class Coroutines:
    """Uses the service's own event loop if given one, and otherwise starts its own."""

    def __init__(
        self, done: Done, services: Services, loop: asyncio.AbstractEventLoop | None
    ) -> None:
        self._done, self._services = done, services
        self._loop = loop
        self.unanswered_since = inf
        self._closed: asyncio.Event | None = None
        self._tasks: dict[Job, asyncio.Task[None]] = {}
        self._called: set[TaskQueue] = set()

    def wake(self, queue: TaskQueue) -> None:
        if queue not in self._called:
            self._called.add(queue)
            self._loop = self._loop or self._start_loop()
            self._loop.call_soon_threadsafe(self._fill, queue)

    def ping(self) -> None:
        if self._loop and self.unanswered_since == inf:
            self.unanswered_since = time.monotonic()
            with suppress(RuntimeError):  # the service has closed its loop
                self._loop.call_soon_threadsafe(setattr, self, "unanswered_since", inf)

    def cancel(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if self._loop and (task := self._tasks.get(job)):
                self._loop.call_soon_threadsafe(task.cancel)

    def close(self) -> None:
        with suppress(RuntimeError):  # the service has closed its loop already
            self.cancel(list(self._tasks))
            if self._loop and self._closed:
                self._loop.call_soon_threadsafe(self._closed.set)
                self._thread.join(1)  # for its connections to close

    def _start_loop(self) -> asyncio.AbstractEventLoop:
        loop, closed = asyncio.new_event_loop(), asyncio.Event()
        self._closed = closed

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(closed.wait())

        self._thread = threading.Thread(target=run, name="kafka-retry-async", daemon=True)
        self._thread.start()
        return loop

    def _fill(self, queue: TaskQueue) -> None:
        self._called.discard(queue)
        while job := queue.take(time.time()):
            self._tasks[job] = asyncio.create_task(self._run(queue, job), context=Context())

    async def _run(self, queue: TaskQueue, job: Job) -> None:
        job.started_at = time.time()
        try:
            result = await attempt_async(queue.handler, job, self._services)
        except Exception as error:
            result = Unfit(f"attempting it raised {type(error).__name__}")
        del self._tasks[job]
        self._done.put(queue, job, result)
        self._fill(queue)
