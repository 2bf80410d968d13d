"""A task has one key, whichever way it came, and different keys never meet."""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID

import pytest
from pydantic import BaseModel, SecretStr

from kafka_retry import Attempt, Provided, RetryApp, Sensitive
from kafka_retry.core.control import CANCEL, MARKERS
from kafka_retry.core.event import new_task
from kafka_retry.core.filters import Filter
from kafka_retry.operate import dead_letters
from kafka_retry.operate.repair import Repairs
from kafka_retry.wire.entries import put, put_cancel
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import writes_for

Plan = Enum("Plan", {"GOLD": "gold", "TIN": "tin"})
DAY = datetime(2027, 1, 2, tzinfo=UTC)
LONG = "https://files.example/" + "x" * 300


class Card(BaseModel):
    number: SecretStr


def handler(app, hint, **options):
    ran = []

    def function(value):
        ran.append(value)

    function.__annotations__["value"] = hint
    return app.retry("h", **{"key": "value"} | options)(function), ran


# A hint, a value, that value as another language would send it, and a different one.
KEYS = [
    (int, 42, "42", 43),
    (float, 2.0, 2, 2.5),
    (Decimal, Decimal("9.90"), "9.90", Decimal(1)),
    (Plan, Plan.GOLD, "gold", Plan.TIN),
    (datetime, DAY, "2027-01-02T01:00:00+01:00", DAY + timedelta(1)),
    (UUID, UUID(int=0xAB), "00000000-0000-0000-0000-0000000000AB", UUID(int=1)),
    (tuple[int, Plan], (1, Plan.GOLD), [1, "gold"], (1, Plan.TIN)),
    (str, LONG + "1", LONG + "1", LONG + "2"),
    (str, "a", "a", "a "),
    (SecretStr, SecretStr("token-a"), "token-a", SecretStr("token-b")),
    (Sensitive[int], 1234, 1234, 4321),
    (Card, Card(number="4111"), {"number": "4111"}, Card(number="5500")),
]


@pytest.mark.parametrize("key", ["value", lambda value: value], ids=["path", "function"])
@pytest.mark.parametrize(("hint", "value", "sent", "other"), KEYS)
def test_cancel_takes_a_key_from_every_sender_and_no_other(
    app, harness, key, hint, value, sent, other
):
    function, ran = handler(app, hint, key=key, aliases=["old"])
    function.submit(value), function.submit(other)
    app.send("h", {"value": sent}), app.send("old", {"value": sent})
    app.cancel("old", value)
    harness.advance()
    assert ran == [other]


@pytest.mark.parametrize(("hint", "value", "sent", "other"), KEYS)
def test_unique_merges_equal_keys_and_no_others(app, harness, hint, value, sent, other):
    function, ran = handler(app, hint, unique=True)
    function.options(delay="1s").submit(value), function.options(delay="1s").submit(other)
    app.send("h", {"value": sent}, delay="1s")
    harness.advance("1m")
    assert ran == [value, other]


@pytest.mark.parametrize("by", ["an old marker", "a new marker"])
def test_a_key_that_the_first_release_stored_can_still_be_cancelled(app, harness, by):
    _, ran = handler(app, Plan)
    now, topics = harness.now.timestamp(), app.settings.topics
    old = new_task(new_id(), "h", "Plan.GOLD", '{"value":"gold"}', now)
    harness._cluster.append(writes_for(old, app.settings, now))
    if by == "an old marker":
        harness._cluster.append([put(topics, (CANCEL, "h", "Plan.GOLD"), "", "0.1.0")])
    else:
        app.cancel("h", Plan.GOLD)
    harness.advance()
    assert (ran, harness.tasks[0].status) == ([], "cancelled")


def test_a_repair_changes_the_key(app, harness, tmp_path):
    function, ran = handler(app, int, unique=True, rule="none", retry_if=lambda _: not ran[1:])
    typo = function.submit(7)
    harness.advance("1s")
    function.options(delay="1m").submit(7)
    (tmp_path / "fix").write_text(json.dumps({"task_id": typo, "arguments": {"value": 70}}))
    sum(dead_letters.replay(harness._cluster, Filter(), repairs=Repairs(tmp_path / "fix")))
    harness.advance("1h")
    assert (ran, harness.task(typo).key) == ([7, 70, 7], "70")


def test_a_cancelled_dead_letter_is_cancelled_in_history(app, harness):
    app.retry("h", key="n", rule="none", suppress=True)(lambda n: 1 / 0)(1)
    app.cancel("h", 1)
    harness.advance()
    assert [task.status for task in harness.tasks] == ["cancelled"] and not harness.replay()


def test_an_older_cancel_from_an_outbox_does_not_undo_a_newer(app, harness):
    function, ran = handler(app, int)
    older = put_cancel(app.settings, "h", "1", "", "", harness.now.timestamp())
    harness.advance("1s")
    function.options(delay="1s").submit(1)
    app.cancel("h", 1)
    harness._cluster.append([older])
    harness.advance("1m")
    assert ran == []


def test_a_late_cancel_spares_what_was_merged_after_it(app, harness):
    function, ran = handler(app, int, unique=True)
    function.options(delay="1m").submit(1)
    harness.advance("1s")
    late = put_cancel(app.settings, "h", "1", "", "", harness.now.timestamp())
    harness.advance("1s")
    function.submit(1)
    harness.advance("1s")
    harness._cluster.append([late])
    harness.advance("1h")
    assert ran == [1]


@pytest.fixture
def with_outbox(retry_harness, tmp_path):
    app = RetryApp("shop", outbox_url=f"sqlite:///{tmp_path}/outbox.db")
    return app, retry_harness(app)


def test_a_cancel_covers_a_leased_call_that_waited_in_the_outbox(with_outbox):
    app, harness = with_outbox
    with harness.kafka_down():
        app.retry("h", key="n", write_ahead=True, suppress=True)(lambda n: 1 / 0)(1)
        app.cancel("h", 1)
    harness.advance("1h")
    assert [(task.status, task.attempts) for task in harness.tasks] == [("cancelled", 1)]


def test_a_result_may_overtake_its_call_in_the_outbox(with_outbox, monkeypatch):
    app, harness = with_outbox

    @app.retry("h", late_result=True)
    def function(attempt: Attempt = Provided()):
        return attempt.token

    with harness.kafka_down():
        token = function()
    monkeypatch.setattr(app._runtime.sender.fallback, "kafka_is_down", lambda _: False)
    app.resolve(token)
    with harness.kafka_down():  # so the relay waits
        for _ in range(3):
            harness.advance("11m")
    harness.advance("1h")
    assert [task.outcomes for task in harness.tasks] == [["succeeded"]]


@pytest.mark.parametrize("has_older_task", [False, True])
def test_a_direct_call_swallows_nothing_that_came_after_it_began(app, harness, has_older_task):
    retried = []

    @app.retry("sync", key="n", unique=True)
    def sync(n: int, direct: bool = False):
        if direct:
            sync.options(delay="1m").submit(n)
        else:
            retried.append(n)

    if has_older_task:
        sync.options(delay="1m").submit(1)
    sync(1, direct=True)
    harness.advance("1h")
    assert retried == [1]


def test_direct_calls_close_dead_letters_and_otherwise_leave_no_marker(app, harness):
    @app.retry("h", key="n", unique=True, rule="none")
    def function(n: int, works: bool = True):
        assert works

    for n in range(100):
        function(n)
    harness.advance()
    assert not any(map(harness._driver.engine.control.all, MARKERS))
    with suppress(AssertionError):
        function(1, works=False)
    function(1)
    harness.advance()
    assert [task.status for task in harness.tasks] == ["cancelled"]


def test_a_key_of_the_senders_own_choice_is_kept_and_either_cancels(app, harness):
    _, ran = handler(app, int, unique=True)
    ids = [app.send("h", {"value": n // 2}, key=f"own-{n}", delay="1s") for n in range(6)]
    app.cancel("h", "own-2"), app.cancel("h", 2)
    harness.advance("1m")
    assert ran == [0, 0, 1] and harness.task(ids[0]).key == "own-0"


def test_a_task_stored_in_the_millisecond_that_an_attempt_began_is_not_swallowed(app, harness):
    ran = []

    @app.retry("sync", key="user", unique=True)
    def sync(user: int, version: int):
        ran.append(version)
        if version == 1:
            sync.submit(1, 2)

    harness.advance(timedelta(microseconds=500))  # which the broker's times leave out
    sync.submit(1, 1)
    harness.advance("1m")
    assert ran == [1, 2]
