import os
import uuid

import pytest
from hypothesis import settings
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from kafka_retry import RetryApp
from kafka_retry.embedded import EmbeddedKafka
from kafka_retry.observe import tracing
from tests.support.databases import MariaDB, MySQL, PgBouncer, PostgreSQL
from tests.support.deployment import Deployment
from tests.support.pipeline import it  # noqa: F401

settings.register_profile("no deadline", deadline=None)
settings.load_profile("no deadline")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("KAFKA_RETRY_") and name != "KAFKA_RETRY_MAVEN_URL":
            monkeypatch.delenv(name)
    monkeypatch.setenv("KAFKA_RETRY_FOLLOW_CONTROL", "false")  # unless a test has a broker
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def namespace():
    return f"t{uuid.uuid4().hex[:10]}"


@pytest.fixture
def app(namespace):
    """An app that is connected to nothing."""
    return RetryApp(namespace)


@pytest.fixture
def harness(app, retry_harness):
    return retry_harness(app)


@pytest.fixture
def spans(monkeypatch):
    """Turns tracing on for one test, and gives a function that lists the finished spans."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # which can be set only once
    tracing._tracer.cache_clear()
    yield exporter.get_finished_spans
    tracing._tracer.cache_clear()


@pytest.fixture(scope="session")
def kafka():
    """As on a stock broker, topics would be auto-created if a client let them be."""
    properties = {"auto.create.topics.enable": "true"}
    properties |= {"log.cleaner.backoff.ms": 500, "log.retention.check.interval.ms": 1000}
    properties |= {"log.initial.task.delay.ms": 1000, "log.segment.delete.delay.ms": 0}
    for_share_groups = {"replication.factor": 1, "min.isr": 1, "num.partitions": 1}
    properties |= {f"share.coordinator.state.topic.{n}": v for n, v in for_share_groups.items()}
    with EmbeddedKafka(properties=properties) as cluster:
        yield cluster


@pytest.fixture
def live(kafka, namespace, tmp_path):
    """A namespace on the shared broker."""
    with Deployment(kafka, namespace, tmp_path) as deployment:
        yield deployment


def _server(kind, *arguments):
    if not kind.installed():
        pytest.skip(f"{kind.__name__} is not installed")
    with kind(*arguments) as server:
        yield server


@pytest.fixture(scope="session")
def postgresql():
    yield from _server(PostgreSQL)


@pytest.fixture(scope="session")
def mariadb():
    yield from _server(MariaDB)


@pytest.fixture(scope="session")
def mysql():
    yield from _server(MySQL)


@pytest.fixture(scope="session")
def pgbouncer(postgresql):
    yield from _server(PgBouncer, postgresql)


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/history.db"
    return request.getfixturevalue(request.param).new_database()
