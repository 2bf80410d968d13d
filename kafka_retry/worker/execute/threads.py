"""Runs plain handlers on threads."""

import threading
from collections import Counter
from contextvars import Context
from queue import Empty, SimpleQueue

from kafka_retry.calling.sender import Sender
from kafka_retry.observe.logs import Throttled
from kafka_retry.worker.engine.queue import TaskQueue
from kafka_retry.worker.execute.attempt import attempt
from kafka_retry.worker.execute.done import Done

_IDLE_THREAD_LIFE = 60.0


class Threads:
    """A thread drains one queue, and calls for another while jobs remain. So quick handlers use
    few threads and slow ones their whole share. They are daemons, since one may hang for good.
    """

    def __init__(self, done: Done, sender: Sender) -> None:
        self._done, self._sender = done, sender
        self._calls: SimpleQueue[TaskQueue | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._idle = 0
        self._draining: Counter[TaskQueue] = Counter()
        self._called: set[TaskQueue] = set()  # a thread is on its way to these
        self._log = Throttled()

    def wake(self, queue: TaskQueue) -> None:
        if queue in self._called or self._draining[queue] >= queue.slots:
            return
        with self._lock:
            if queue in self._called or self._draining[queue] >= queue.slots:
                return
            if self._idle:
                self._idle -= 1
            elif not self._start_thread():
                return
            self._called.add(queue)
            self._draining[queue] += 1
        self._calls.put(queue)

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
        while queue := self._next_call():
            self._called.discard(queue)
            self._drain(queue)
            with self._lock:
                self._draining[queue] -= 1
                if not self._draining[queue]:
                    del self._draining[queue]
                self._idle += 1

    def _drain(self, queue: TaskQueue) -> None:
        start, put, handler, sender = self._done.start, self._done.put, queue.handler, self._sender
        while job := start(queue):
            if (
                queue not in self._called
                and self._draining[queue] < queue.slots
                and queue.can_start(job.started_at)
            ):
                self.wake(queue)
            try:
                result = Context().run(attempt, handler, job, sender)
            except BaseException as error:  # in our own code; the slot must still come free
                result = error
            put(queue, job, result)

    def _next_call(self) -> TaskQueue | None:
        while True:
            try:
                if not (queue := self._calls.get(timeout=_IDLE_THREAD_LIFE)):
                    self._calls.put(None)  # pass the news of closing on
                return queue
            except Empty:
                with self._lock:
                    if self._idle:
                        self._idle -= 1
                        return None
