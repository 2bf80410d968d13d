"""Stated limits, and fuzzing of all that reads outside input."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kafka_retry import ConfigError, NotScheduled
from kafka_retry.core.event import new_task
from kafka_retry.core.rules import parse_rule
from kafka_retry.wire.codec import Undecodable, decode
from kafka_retry.wire.headers import read_time
from kafka_retry.wire.ids import new_id
from tests.support.clear import encode

NOW = 1_800_000_000.0
EVENT = encode(new_task(new_id(), "charge", "42", '{"a":1}', NOW) | {"extra": {"a": "b"}})

TOKENS = """exponential cron onInterval- onTime- none cap= retries= factor= jitter= zone= zone=UTC
* / - , : = . 0 1 2 30 31 59 999999999999 1e308 inf nan ms s m h d L W # MON FEB ² ٣ \0"""
WORDS = st.sampled_from([*TOKENS.split(), *"      "])
FIELD = st.lists(
    st.sampled_from(["*", "/", "-", ",", "0", "1", "2", "31", "L", "#", "W", "²"]), max_size=3
)
CRON = st.lists(FIELD.map("".join), min_size=5, max_size=5).map(" ".join)
RULES = st.text() | st.lists(WORDS, max_size=16).map("".join) | CRON.map("cron {} retries=2".format)


@settings(max_examples=3000)
@given(RULES)
def test_any_text_is_a_working_rule_or_a_clear_refusal(text):
    try:
        rule = parse_rule(text, "Europe/Berlin")
    except ConfigError as error:
        assert str(error).startswith("bad rule")
    else:
        assert parse_rule(rule.text) == rule
        assert all(rule.due(step, NOW, "t") >= NOW for step in range(min(rule.retries, 3)))


@settings(max_examples=3000)
@given(st.lists(st.tuples(st.integers(0, len(EVENT)), st.integers(0, 4), st.binary(max_size=10))))
def test_any_damage_gives_an_event_that_can_be_written_again_or_undecodable(edits):
    value = EVENT
    for at, cut, insert in edits[:4]:
        value = value[:at] + insert + value[at + cut :]
    with suppress(Undecodable):
        assert decode(encode(decode(value)))["task_id"] == decode(value)["task_id"]


@given(st.binary() | st.integers().map(b"%d".__mod__) | st.just(b"9" * 5000) | st.none())
def test_any_header_is_a_time_or_none(value):
    assert isinstance(read_time({"due_at": value}, "due_at"), float | None)


def nested(depth):
    return [nested(depth - 1)] if depth else 1


def test_arguments_are_taken_up_to_the_limits_and_refused_past_them(app, harness):
    seen = []
    function = app.retry("h")(lambda value: seen.append(value))
    for fits, too_much, limit in [
        (nested(64), nested(65), "nested more than 64"),
        ("x" * 899_988, "x" * 899_989, "900,000"),
    ]:
        function.submit(fits)
        harness.advance()
        assert seen[-1] == fits
        with pytest.raises(NotScheduled, match=limit):
            function.submit(too_much)


def test_a_value_that_repeats_itself_without_end_is_refused_and_the_call_runs(app, harness):
    value = [1]
    for _ in range(60):
        value = [value, value]
    function = app.retry("h")(lambda value: "ran")
    assert function(value) == "ran"
    with pytest.raises(NotScheduled, match="900,000"):
        function.submit(value)


def test_names_are_limited(app, harness):
    assert harness.task(app.send("n" * 200, key="k" * 300)).key.startswith("k" * 190)
    with pytest.raises(ConfigError, match="1 to 200"):
        app.send("n" * 201)
    with pytest.raises(ConfigError, match="longer than 1000"):
        app.send("h", rule="1s," * 400)
