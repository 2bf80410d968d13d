"""Jobs that have been read a little ahead, and wait in memory for their moment."""

from collections import Counter
from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf

from kafka_retry.worker.engine.job import Job

# A handler whose timers are full starts its due tasks late. Thousands of tasks a second that each
# hop between tiers need this much room.
_MOST_BYTES = 96 * 1024 * 1024
_MOST_BYTES_A_HANDLER = 64 * 1024 * 1024


class Timers:
    def __init__(self) -> None:
        self.full_handlers: set[int] = set()
        self._heap: list[tuple[float, int, Job]] = []
        self._order = count()
        self._total = 0
        self._bytes: Counter[int] = Counter()  # by handler id

    @property
    def is_full(self) -> bool:
        return self._total > _MOST_BYTES

    def next_at(self) -> float:
        return self._heap[0][0] if self._heap else inf

    def add(self, job: Job, at: float) -> None:
        heappush(self._heap, (at, next(self._order), job))
        self._total += job.size
        self._bytes[id := job.handler_id] += job.size
        if id and self._bytes[id] > _MOST_BYTES_A_HANDLER:
            self.full_handlers.add(id)

    def fire(self, now: float) -> Iterator[Job]:
        while self._heap and self._heap[0][0] <= now:
            self._remove(job := heappop(self._heap)[2])
            yield job

    def withdraw(self, unwanted: Callable[[Job], bool]) -> list[Job]:
        withdrawn = [job for _, _, job in self._heap if unwanted(job)]
        self._heap = [timer for timer in self._heap if not unwanted(timer[2])]
        heapify(self._heap)
        for job in withdrawn:
            self._remove(job)
        return withdrawn

    def _remove(self, job: Job) -> None:
        self._total -= job.size
        id = job.handler_id
        left = self._bytes[id] = self._bytes[id] - job.size
        if left <= _MOST_BYTES_A_HANDLER:
            self.full_handlers.discard(id)
            if not left:
                del self._bytes[id]
