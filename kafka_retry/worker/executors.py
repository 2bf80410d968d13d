"""Runs what the lines hold: plain handlers on threads, and `async` ones on an event loop."""

import asyncio
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress
from contextvars import Context
from math import inf
from queue import Empty, SimpleQueue

from kafka_retry.bell import Bell
from kafka_retry.handlers.arguments import Unfit
from kafka_retry.observe.logs import Throttled
from kafka_retry.worker.attempts import Result, Services, attempt, attempt_async
from kafka_retry.worker.line import Line
from kafka_retry.worker.partition import Job

_IDLE_THREAD_LIFE = 60.0


class Done:
    """Attempts that have ended, on their way back to the loop."""

    def __init__(self) -> None:
        self._ended: deque[tuple[Line, Job, Result, float]] = deque()
        self._bell = Bell()

    def put(self, line: Line, job: Job, result: Result) -> None:
        line.done(job)
        self._ended.append((line, job, result, time.time()))
        self._bell.ring()

    def take(self, wait: float) -> list[tuple[Line, Job, Result, float]]:
        self._bell.wait(0 if self._ended else wait)
        return [self._ended.popleft() for _ in range(len(self._ended))]


class Threads:
    """A thread drains one line, and calls for another while jobs remain. So quick handlers use
    few threads and slow ones their whole share. They are daemons, since one may hang for good.
    """

    def __init__(self, done: Done, services: Services) -> None:
        self._done, self._services = done, services
        self._calls: SimpleQueue[Line | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._idle = 0
        self._draining: Counter[Line] = Counter()
        self._called: set[Line] = set()  # a thread is on its way to these
        self._log = Throttled()

    def wake(self, line: Line) -> None:
        if line in self._called or self._draining[line] >= line.share.slots:
            return
        with self._lock:
            if line in self._called or self._draining[line] >= line.share.slots:
                return
            if self._idle:
                self._idle -= 1
            elif not self._start_thread():
                return
            self._called.add(line)
            self._draining[line] += 1
        self._calls.put(line)

    def close(self) -> None:
        self._calls.put(None)

    def _start_thread(self) -> bool:
        try:
            threading.Thread(target=self._serve, name="kafka-retry-handler", daemon=True).start()
        except RuntimeError as error:
            self._log.warning("tasks are waiting, since no thread can be started: %s", error)
            return False
        return True

    def _serve(self) -> None:
        while line := self._next_call():
            self._called.discard(line)
            while job := line.take(time.time()):
                if line not in self._called and line.can_start(job.started_at):
                    self.wake(line)
                try:
                    result = Context().run(attempt, line.handler, job, self._services)
                except Exception as error:
                    result = _broken(error)
                self._done.put(line, job, result)
            with self._lock:
                self._draining[line] -= 1
                if not self._draining[line]:
                    del self._draining[line]
                self._idle += 1

    def _next_call(self) -> Line | None:
        while True:
            try:
                if not (line := self._calls.get(timeout=_IDLE_THREAD_LIFE)):
                    self._calls.put(None)  # pass the news of closing on
                return line
            except Empty:
                with self._lock:
                    if self._idle:
                        self._idle -= 1
                        return None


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
        self._called: set[Line] = set()

    def wake(self, line: Line) -> None:
        if line not in self._called:
            self._called.add(line)
            self._loop = self._loop or self._start_loop()
            self._loop.call_soon_threadsafe(self._fill, line)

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

    def _fill(self, line: Line) -> None:
        self._called.discard(line)
        while job := line.take(time.time()):
            self._tasks[job] = asyncio.create_task(self._run(line, job), context=Context())

    async def _run(self, line: Line, job: Job) -> None:
        job.started_at = time.time()
        try:
            result = await attempt_async(line.handler, job, self._services)
        except Exception as error:
            result = _broken(error)
        del self._tasks[job]
        self._done.put(line, job, result)
        self._fill(line)


def _broken(error: Exception) -> Unfit:
    """Something around the handler failed. The slot must come free, and the task be kept."""
    return Unfit(f"attempting it raised {type(error).__name__}")
