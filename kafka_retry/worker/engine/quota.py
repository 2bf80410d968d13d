"""What one handler has in hand, over all its lanes, and the limits on that."""

from kafka_retry.core.bookmarks import handler_id
from kafka_retry.worker.engine.job import Job

_BYTES = 16 * 1024 * 1024
_MORE_THREADS = 1000


class Quota:
    """While it is full the handler's records are passed over, and stay in Kafka."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.ids = {handler_id(name.encode()) for name in names}
        self.tasks = self.bytes = 0
        self.limit = 0  # on `tasks`
        self.slots = 1
        # These two are kept only for a handler with lanes.
        self.running: set[Job] = set()
        self.slow = 0  # attempts that have been running for a while

    @property
    def room(self) -> int:
        """For about this many more tasks."""
        if not self.tasks:
            return self.limit
        by_size = (_BYTES - self.bytes) * self.tasks // self.bytes + 1
        return 0 if self.is_full else min(self.limit - self.tasks, by_size)

    @property
    def is_full(self) -> bool:
        return self.tasks >= self.limit or self.bytes >= _BYTES

    @property
    def overflows(self) -> bool:
        """Tasks that were read while there was room are let in, but only up to this."""
        return self.bytes >= 2.5 * _BYTES

    @property
    def most_running(self) -> int:
        return self.slots + _MORE_THREADS

    def has_slot(self, lane_is_idle: bool) -> bool:
        """Lanes that hang must not keep the others from starting, so each gets one attempt."""
        extra = min(self.slow, _MORE_THREADS) if lane_is_idle else 0
        return len(self.running) < self.slots + extra
