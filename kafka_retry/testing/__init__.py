"""Runs your handlers through the real codec and engine, with no broker and a clock you advance."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["RetryHarness", "TaskView"]

if TYPE_CHECKING:
    from kafka_retry.testing.harness import RetryHarness, TaskView
else:

    def __getattr__(name: str) -> object:
        """Lazily, because pytest imports this package in every project that has us installed."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.harness"), name)
