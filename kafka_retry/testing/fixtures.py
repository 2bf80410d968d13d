"""Fixtures that pytest loads by itself."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from kafka_retry.embedded import EmbeddedKafka
    from kafka_retry.testing.harness import RetryHarness


@pytest.fixture
def retry_harness() -> Iterator[Callable[..., "RetryHarness"]]:
    """`retry_harness(app)` keeps the app's tasks in memory, on a clock that the test advances."""
    from kafka_retry.testing.harness import RetryHarness

    with ExitStack() as stack:

        def attach(app: Any, **options: Any) -> RetryHarness:
            return stack.enter_context(RetryHarness(app, **options))

        yield attach


@pytest.fixture(scope="session")
def embedded_kafka() -> Iterator["EmbeddedKafka"]:
    """A real broker for the whole test run; see its `bootstrap_servers`."""
    from kafka_retry.embedded import EmbeddedKafka

    with EmbeddedKafka() as kafka:
        yield kafka
