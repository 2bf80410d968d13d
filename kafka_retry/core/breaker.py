"""A circuit breaker, as a rate limit that follows the outcomes."""

from collections import deque

_WINDOW = 20
_FEWEST_TO_OPEN = 10
_OPENS_AT = 0.9  # the share of recent attempts that failed
_SLOWEST, _FIRST, _CLOSES_AT = 0.1, 1.0, 500.0  # attempts a second
_GROWTH = 1.25
# With no attempt for this long it closes, since only attempts could close it otherwise.
_IDLE_AFTER_SUCCESS, _IDLE_AFTER_FAILURE = 30.0, 300.0


class Breaker:
    """Probes are real attempts, so a task that always fails still runs out of them."""

    def __init__(self) -> None:
        self.rate: float | None = None  # none while it is closed
        self._failed: deque[bool] = deque(maxlen=_WINDOW)
        self._idle_at = 0.0

    @property
    def remembers_trouble(self) -> bool:
        return self.rate is not None or any(self._failed)

    def close_if_idle(self, now: float) -> None:
        if self.rate is not None and now >= self._idle_at:
            self.rate = None
            self._failed.clear()

    def record(self, failed: bool, now: float) -> None:
        self._idle_at = now + (_IDLE_AFTER_FAILURE if failed else _IDLE_AFTER_SUCCESS)
        self._failed.append(failed)
        seen = len(self._failed)
        down = failed and seen >= _FEWEST_TO_OPEN and sum(self._failed) >= _OPENS_AT * seen
        if down:
            self.rate = _FIRST if self.rate is None else min(max(self.rate / 2, _SLOWEST), _FIRST)
        elif self.rate is not None and not failed:
            self.rate = max(self.rate * _GROWTH, _FIRST)
            if self.rate >= _CLOSES_AT:
                self.rate = None
