"""Runs your handlers through the real codec and engine, with no broker and a clock you advance."""

# Lazy, because pytest imports this package in every project that has us installed.
lazy from kafka_retry.testing.harness import RetryHarness, TaskView

__all__ = ["RetryHarness", "TaskView"]
