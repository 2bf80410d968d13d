"""Durable, non-blocking retries on tiered Kafka delay topics."""

from importlib import import_module
from typing import TYPE_CHECKING

from kafka_retry.core.errors import ConfigError, GiveUp, NotScheduled, RetryAfter, task_of

if TYPE_CHECKING:
    from kafka_retry.app import RetryApp
    from kafka_retry.handlers.attempt import Attempt, current_attempt

__all__ = [
    "Attempt",
    "ConfigError",
    "GiveUp",
    "NotScheduled",
    "RetryAfter",
    "RetryApp",
    "current_attempt",
    "task_of",
]

# Loaded on first use, so that `--help` and the pytest plugin do not pay for Kafka and pydantic.
_LAZY = {"RetryApp": "app", "Attempt": "handlers.attempt", "current_attempt": "handlers.attempt"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
