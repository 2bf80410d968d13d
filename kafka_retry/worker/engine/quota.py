"""A bounded part of the worker's memory, for tasks that are queued or running."""

from math import inf


class Quota:
    """When it is full the worker first stops reading, which is cheap.

    But other handlers' tasks may be unread behind it, so that lasts only for `patience`. After
    that the excess is held, until the quota has a free slot again.
    """

    def __init__(self, queued: int, most_bytes: int, patience: float) -> None:
        self.slots = 1
        self.tasks = self.bytes = 0
        self.full = False
        self._queued, self._most_bytes, self._patience = queued, most_bytes, patience
        self._overflows_at = inf

    def add(self, size: int, now: float) -> None:
        self.tasks += 1
        self.bytes += size
        if self.tasks >= self._queued + self.slots or self.bytes >= self._most_bytes:
            self.full = True
            self._overflows_at = min(self._overflows_at, now + self._patience)

    def remove(self, size: int) -> None:
        self.tasks -= 1
        self.bytes -= size
        self.full = self.tasks >= self._queued + self.slots or self.bytes >= self._most_bytes
        if self.tasks < self.slots and not self.full:
            self._overflows_at = inf

    def overflows(self, now: float) -> bool:
        return self.full and now >= self._overflows_at

    def stops_reading(self, now: float) -> bool:
        return self.full and now < self._overflows_at
