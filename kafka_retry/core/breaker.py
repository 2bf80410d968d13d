"""A circuit breaker, as a rate limit that follows the outcomes."""

from collections import deque

_WINDOW = 20
_FEWEST_TO_OPEN = 10
_OPENS_AT = 0.9  # the share of recent attempts that failed
_SLOWEST, _FIRST, _CLOSES_AT = 0.1, 1.0, 500.0  # attempts a second
_GROWTH = 1.25


class Breaker:
    """Probes are real attempts, so a task that always fails still runs out of them."""

    def __init__(self) -> None:
        self.rate: float | None = None  # none while it is closed
        self._failed: deque[bool] = deque(maxlen=_WINDOW)

    @property
    def remembers_trouble(self) -> bool:
        return self.rate is not None or any(self._failed)

    def record(self, failed: bool) -> None:
        self._failed.append(failed)
        seen = len(self._failed)
        down = failed and seen >= _FEWEST_TO_OPEN and sum(self._failed) >= _OPENS_AT * seen
        if down:
            self.rate = _FIRST if self.rate is None else min(max(self.rate / 2, _SLOWEST), _FIRST)
        elif self.rate is not None and not failed:
            self.rate = max(self.rate * _GROWTH, _FIRST)
            if self.rate >= _CLOSES_AT:
                self.rate = None
