"""Durable, non-blocking retries on tiered Kafka delay topics."""

from kafka_retry.core.attempt import Attempt, current_attempt
from kafka_retry.core.errors import (
    ConfigError,
    GiveUp,
    NotScheduled,
    RetryAfter,
    Unavailable,
    task_of,
)

# Lazy, so that `--help` and the pytest plugin do not pay for Kafka and pydantic.
lazy from kafka_retry.app import RetryApp
lazy from kafka_retry.handlers.listeners import Report
lazy from kafka_retry.handlers.providers import Provided
lazy from kafka_retry.handlers.records import KafkaRecord
lazy from kafka_retry.handlers.secrets import Sensitive
lazy from kafka_retry.handlers.transient import transient
lazy from kafka_retry.observe.logs import setup_logging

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
