"""Hold: a task that cannot start soon goes back to a tier, and spends no attempt."""

from math import inf
from typing import Final

# Why a task is held.
BUSY: Final = "busy"
UNFIT: Final = "unfit"
PAUSED: Final = "paused"
RATE_LIMITED: Final = "rate"
BROKEN: Final = "breaker"
DEFERRED: Final = "deferred"  # for a claim or a lease

# How long a task that this worker's code cannot run waits for a deploy that can.
UNFIT_GRACE = 3600.0

_SHORTEST_HOLD = 1.0
_LONGEST_HOLD = 300.0
# These end at any moment, and their tasks should then be back within a minute.
_LONGEST_FOR = {PAUSED: 60.0, BROKEN: 60.0, DEFERRED: 60.0}


def hold_for(cause: str, overdue: float, chance: float) -> float:
    """About as long as the task is overdue: a fixed delay would make a long queue quadratic.

    `chance`, from 0 to 1, spreads the tasks so that they do not all come back at once.
    """
    longest = min(max(1.5 * overdue, 2 * _SHORTEST_HOLD), _LONGEST_FOR.get(cause, _LONGEST_HOLD))
    shortest = max(longest / 3, _SHORTEST_HOLD)
    return shortest + (longest - shortest) * chance


class Share:
    """A bounded part of the worker's memory, for tasks that are queued or running.

    When it is full the worker first stops reading, which is cheap. But others' tasks may be
    unread behind it, so that lasts only for `patience`. After that the excess is held, until
    the share has a free slot and so is no longer what its tasks are waiting for.
    """

    def __init__(self, queue: int, most_bytes: int, patience: float) -> None:
        self.slots = 1
        self.tasks = self.bytes = 0
        self.full = False
        self._queue, self._most_bytes, self._patience = queue, most_bytes, patience
        self._overflows_at = inf

    def add(self, size: int, now: float) -> None:
        self.tasks += 1
        self.bytes += size
        if self.tasks >= self._queue + self.slots or self.bytes >= self._most_bytes:
            self.full = True
            self._overflows_at = min(self._overflows_at, now + self._patience)

    def remove(self, size: int) -> None:
        self.tasks -= 1
        self.bytes -= size
        self.full = self.tasks >= self._queue + self.slots or self.bytes >= self._most_bytes
        if self.tasks < self.slots and not self.full:
            self._overflows_at = inf

    def overflows(self, now: float) -> bool:
        return self.full and now >= self._overflows_at

    def stops_reading(self, now: float) -> bool:
        return self.full and now < self._overflows_at
