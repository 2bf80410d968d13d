"""Fixtures that pytest loads by itself."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

lazy from kafka_retry.embedded import EmbeddedKafka
lazy from kafka_retry.testing.harness import RetryHarness


@pytest.fixture
def retry_harness() -> Iterator[Callable[..., RetryHarness]]:
    """`retry_harness(app)` keeps the app's tasks in memory, on a clock that the test advances."""
    with ExitStack() as stack:

        def attach(app: Any, **options: Any) -> RetryHarness:
            return stack.enter_context(RetryHarness(app, **options))

        yield attach


@pytest.fixture(scope="session")
def embedded_kafka() -> Iterator[EmbeddedKafka]:
    """A real broker for the whole test run; see its `bootstrap_servers`."""
    with EmbeddedKafka() as kafka:
        yield kafka
