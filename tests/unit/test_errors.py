"""An error means the same, whichever way it reaches us."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta

import aiokafka
import pytest
import requests
from kafka.consumer.fetcher import ConsumerRecord

from kafka_retry import GiveUp, KafkaRecord, NotScheduled, Provided, RetryAfter, transient
from tests.support.http import Endpoint

RECORD = KafkaRecord("orders", 1, 2, b"key", [("name", b"text")], b"value", 1_800_000_000_000)


@pytest.fixture
def received(app):
    records = []

    @app.retry("h", on=ConnectionError, rule="10s")
    def process(record: KafkaRecord):
        records.append(record)

    return records


@pytest.mark.parametrize(
    ("error", "status", "wait"),
    [
        (ConnectionError(), "waiting", 10),
        ("in words", "waiting", 10),
        (RetryAfter("90s"), "waiting", 90),
        (GiveUp("no"), "dead", None),
        (KeyError(), "dead", None),
    ],
)
def test_hand_over_follows_the_error(app, harness, received, error, status, wait):
    task_id = asyncio.run(app.ahand_over("h", RECORD, error))
    harness.advance()
    task = harness.task(task_id)
    assert (task.status, task.next_due_at) == (status, wait and harness.now + timedelta(0, wait))


def record_of(kind, **changes):
    fields = dict.fromkeys(getattr(kind, "_fields", None) or kind.__dataclass_fields__)
    return kind(**fields | vars(RECORD) | changes)


@pytest.mark.parametrize("kind", [aiokafka.ConsumerRecord, ConsumerRecord])
def test_hand_over_takes_other_clients_records_unless_decoded(app, harness, received, kind):
    app.hand_over("h", record_of(kind), ConnectionError())
    harness.advance("10s")
    assert received == [RECORD]
    with pytest.raises(NotScheduled, match="without a deserializer"):
        app.hand_over("h", record_of(kind, value={"decoded": True}), ConnectionError())


def test_hand_over_tells_a_new_topic_from_the_old_and_notices_a_typo(
    app, harness, received, caplog
):
    anew = replace(RECORD, timestamp=RECORD.timestamp + 1)
    assert len({app.hand_over("h", record, "down") for record in (RECORD, RECORD, anew)}) == 2
    app.hand_over("hh", RECORD, "down")
    assert "did you mean h?" in caplog.text


def test_hand_over_obeys_the_off_switch(app, received):
    app.configure(enabled=False)
    with pytest.raises(NotScheduled, match="switched off") as caught:
        app.hand_over("h", RECORD, error := ConnectionError())
    assert caught.value.__cause__ is error


def test_a_transient_answer_sets_the_delay(app, harness):
    @app.retry("h", on=transient, rule="1s", suppress=True)
    def fetch(url: str):
        requests.get(url).raise_for_status()

    with Endpoint(lambda request: (429, {"Retry-After": "120"}, b"")) as server:
        fetch(server.url)
    assert harness.tasks[0].next_due_at == harness.now + timedelta(seconds=120)


def test_a_provider_that_fails_to_close_is_a_failed_attempt(app, harness):
    def session():
        yield "open"
        raise KeyError("the commit failed")

    app.provide(str, session)

    @app.retry("h", on=ConnectionError, rule="1s")
    def function(session: str = Provided()): ...

    with pytest.raises(KeyError):
        function()
    harness.advance("1s")
    assert harness.tasks[0].outcomes == ["failed", "failed"]


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


@pytest.mark.parametrize("error", [Frozen(1), StopIteration(), ConnectionError()])
@pytest.mark.parametrize("swallows", [False, True])
def test_a_hook_neither_changes_nor_swallows_an_error(app, harness, error, swallows):
    @app.around()
    def hook(attempt):
        with suppress(*[Exception] * swallows):
            yield

    @app.retry("h", on=type(error), rule="1s")
    def function():
        raise error

    function.submit()
    harness.advance("1s")
    (task,) = harness.tasks
    assert task.outcomes == ["failed", "failed"] and task.error_type.endswith(type(error).__name__)
