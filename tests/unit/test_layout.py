"""Each folder touches only what docs/architecture.md says that it may."""

import re

from tests.support.deployment import ROOT


def importers(folder, *names):
    pattern = re.compile(
        rf"^\s*(lazy )?(from|import) ({'|'.join(map(re.escape, names))})\b", re.MULTILINE
    )
    files = sorted((ROOT / "kafka_retry" / folder).rglob("*.py"))
    assert files
    return [file.name for file in files if pattern.search(file.read_text())]


def test_the_engine_has_no_io_and_no_clock():
    outside = (
        "time",
        "asyncio",
        "confluent_kafka",
        "sqlalchemy",
        "kafka_retry.kafka",
        "kafka_retry.db",
    )
    drivers = (f"kafka_retry.worker.{name}" for name in ("execute", "kafka", "maintenance"))
    forbidden = *outside, *drivers
    assert importers("worker/engine", *forbidden) + importers("worker/recovery", *forbidden) == []


def test_the_worker_does_not_know_the_app_and_the_package_has_no_mocks():
    assert importers("worker", "kafka_retry.app", "kafka_retry.runtime") == []
    assert importers("", "unittest") == []
