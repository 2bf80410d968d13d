"""Durable, non-blocking retries on tiered Kafka delay topics."""

from importlib import import_module
from typing import TYPE_CHECKING

from kafka_retry.core.attempt import Attempt, current_attempt
from kafka_retry.core.errors import (
    ConfigError,
    GiveUp,
    NotScheduled,
    RetryAfter,
    Unavailable,
    task_of,
)

if TYPE_CHECKING:
    from kafka_retry.app import RetryApp
    from kafka_retry.handlers.listeners import Report
    from kafka_retry.handlers.providers import Provided
    from kafka_retry.handlers.records import KafkaRecord
    from kafka_retry.handlers.secrets import Sensitive
    from kafka_retry.handlers.transient import transient
    from kafka_retry.observe.logs import setup_logging

__all__ = [
    "Attempt",
    "ConfigError",
    "GiveUp",
    "KafkaRecord",
    "NotScheduled",
    "Provided",
    "Report",
    "RetryAfter",
    "RetryApp",
    "Sensitive",
    "Unavailable",
    "current_attempt",
    "setup_logging",
    "task_of",
    "transient",
]

# Loaded on first use, so that `--help` and the pytest plugin do not pay for Kafka and pydantic.
_LAZY = {
    "RetryApp": "app",
    "KafkaRecord": "handlers.records",
    "Report": "handlers.listeners",
    "Provided": "handlers.providers",
    "Sensitive": "handlers.secrets",
    "transient": "handlers.transient",
    "setup_logging": "observe.logs",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
