"""The exceptions that users raise and catch, and the mark that ties an error to its task."""

from collections.abc import Sequence
from datetime import timedelta

from kafka_retry.core.durations import MAX_DELAY, Duration, parse_duration

_TASK = "_kafka_retry_task"


class RetryAfter(Exception):
    """Raised by a handler to choose the next delay. It spends an attempt like any failure."""

    seconds: float | None = None  # for a subclass that gives no delay, and so follows the rule

    def __init__(self, delay: Duration) -> None:
        super().__init__(delay)
        if isinstance(delay, timedelta):  # often computed from a server's date, so any size
            self.seconds = min(max(delay.total_seconds(), 0.0), MAX_DELAY)
        else:
            self.seconds = parse_duration(delay)


class GiveUp(Exception):
    """Raised by a handler to dead-letter its task at once."""


class NotScheduled(Exception):
    """Kafka did not confirm the task. A write that timed out may still land."""

    def __init__(self, message: str, task_ids: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.task_ids = tuple(task_ids)


class ConfigError(ValueError):
    """A setting, rule or declaration is wrong. The message is one line that names it."""


class NeverRan(ConfigError):
    """A handler returned work that has not begun. Trying it again would not help."""


class Unavailable(Exception):
    """Kafka or the database did not do what was asked. The message is one line that says why."""


for _public in RetryAfter, GiveUp, NotScheduled, ConfigError, Unavailable:
    _public.__module__ = "kafka_retry"  # as tracebacks and history should name them


def task_of(error: BaseException) -> str | None:
    """The id of the task that was stored for this error, if there is one."""
    return vars(error).get(_TASK)


def mark(error: BaseException, task_id: str, note: str) -> None:
    # Through the instance's dict, since some exception classes are frozen.
    vars(error)[_TASK] = task_id
    vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), note]
