"""The attempt that is running here, as its handler sees it."""

from contextvars import ContextVar


class Attempt:
    """One run of a task. The original call is number 1."""

    __slots__ = ("_key", "handler", "is_retry", "number", "task_id", "token")

    task_id: str
    handler: str
    number: int
    is_retry: bool  # whether the task may have run before
    token: str | None  # for whoever reports a late result
    _key: str

    @property
    def key(self) -> str | None:
        """The business key, if the handler has one."""
        return self._key or None

    def __repr__(self) -> str:
        return f"Attempt(task_id={self.task_id!r}, number={self.number})"


running: ContextVar[Attempt | None] = ContextVar("kafka_retry.attempt", default=None)


def current_attempt() -> Attempt | None:
    """The attempt that this code is part of, or `None` outside a decorated call."""
    return running.get()
