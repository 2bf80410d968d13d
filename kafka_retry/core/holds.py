"""Hold: a task that cannot start soon goes back to a tier, and spends no attempt."""

from typing import Final

# Why a task is held.
BUSY: Final = "busy"
UNFIT: Final = "unfit"
PAUSED: Final = "paused"
RATE_LIMITED: Final = "rate"
BROKEN: Final = "breaker"
OUR_FAULT: Final = "error"
DEFERRED: Final = "deferred"  # for the key table, a lease or the schema registry

# How long a task that this worker's code cannot run waits for a deploy that can.
UNFIT_GRACE = 3600.0

_SHORTEST_HOLD = 1.0
LONGEST_HOLD = 300.0
# These end at any moment, and their tasks should then be back within a minute.
_LONGEST_FOR = {PAUSED: 60.0, BROKEN: 60.0, DEFERRED: 60.0}


def hold_for(cause: str, overdue: float, chance: float) -> float:
    """About as long as the task is overdue: a fixed delay would make a long queue quadratic.

    `chance`, from 0 to 1, spreads the tasks so that they do not all come back at once.
    """
    longest = min(max(1.5 * overdue, 2 * _SHORTEST_HOLD), _LONGEST_FOR.get(cause, LONGEST_HOLD))
    shortest = max(longest / 3, _SHORTEST_HOLD)
    return shortest + (longest - shortest) * chance


UNFIT_ARGUMENTS = "the arguments do not fit"  # how such a task's reason starts
