"""Hold: a task that cannot start soon goes back to a tier, and spends no attempt."""

SHORTEST_HOLD = 1.0
LONGEST_HOLD = 300.0
# How long a task that this worker's code cannot run waits for a deploy that can.
UNFIT_GRACE = 3600.0


def hold_for(overdue: float, chance: float) -> float:
    """About as long as the task is overdue: a fixed delay would make a long queue quadratic.

    `chance`, from 0 to 1, spreads the tasks so that they do not all come back at once.
    """
    longest = min(max(1.5 * overdue, 2 * SHORTEST_HOLD), LONGEST_HOLD)
    shortest = max(longest / 3, SHORTEST_HOLD)
    return shortest + (longest - shortest) * chance
