import time


def until(condition, timeout=60, explain=None):
    """Wait for a condition and return its value. The timeout only bounds a failure."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still false after {timeout} s: {explain() if explain else ''}")
        time.sleep(0.05)
    return value
