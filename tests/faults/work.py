"""The plan that callers, handlers and checkers all know."""

# A checker's verdicts on a case. Any other is the text of a violation.
KEPT, EXCUSED = "kept", "excused"

PARTITIONS = 6
DELAYS = 1, 3.3  # a tier's own delay, and one that hops


def failures_of(item):
    """One task in a hundred fails for good."""
    return len(DELAYS) + 1 if item % 100 == 99 else item % 3


def attempts_of(item):
    return min(failures_of(item), len(DELAYS)) + 1


def status_of(item):
    return "dead" if failures_of(item) > len(DELAYS) else "succeeded"
