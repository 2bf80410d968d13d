"""What the engine asks of the key table about order, in batches."""

from heapq import heappop, heappush
from itertools import count, islice
from math import inf
from typing import Any, Protocol

from kafka_retry.core.order import Request

_BATCH = 500


class Asker(Protocol):
    def request(self, now: float) -> Request | None:
        """Made as its batch leaves, and again if the database fails. None if it is moot."""

    def answered(self, answer: Any, now: float) -> None: ...


class OrderRequests:
    def __init__(self) -> None:
        self._asking: dict[Asker, None] = {}
        self._later: list[tuple[float, int, Asker]] = []
        self._order = count()
        self._under_way: list[Asker] = []

    @property
    def is_pending(self) -> bool:
        return bool(self._asking or self._under_way)

    def ask(self, asker: Asker) -> None:
        self._asking[asker] = None

    def ask_at(self, asker: Asker, time: float) -> None:
        heappush(self._later, (time, next(self._order), asker))

    def next_at(self) -> float:
        return self._later[0][0] if self._later else inf

    def next_batch(self, now: float) -> list[Request]:
        """Nothing while the last one has not been answered."""
        while self._later and self._later[0][0] <= now:
            self.ask(heappop(self._later)[2])
        batch: list[Request] = []
        while self._asking and not self._under_way:
            for asker in list(islice(self._asking, _BATCH)):
                del self._asking[asker]
                if request := asker.request(now):
                    self._under_way.append(asker)
                    batch.append(request)
        return batch

    def take_in(self, answers: list[Any] | None, now: float) -> None:
        """`None` means that the database has failed. Those askers keep their places in front."""
        askers, self._under_way = self._under_way, []
        if answers is None:
            self._asking = dict.fromkeys(askers) | self._asking
        else:
            for asker, answer in zip(askers, answers, strict=True):
                asker.answered(answer, now)
