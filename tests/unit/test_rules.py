from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from kafka_retry import ConfigError
from kafka_retry.core.durations import parse_duration
from kafka_retry.core.rules import parse_rule

BERLIN = ZoneInfo("Europe/Berlin")


def delays(text, task_id="task"):
    rule = parse_rule(text)
    return [rule.due(step, 0, task_id) for step in range(rule.retries)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("10s,30s,5m", [10, 30, 300]),
        (" 250ms , 1h30m,2d ", [0.25, 5400, 172800]),
        ("onInterval-10,30,30,30", [10, 30, 30, 30]),
        ("exponential 1s cap=10s retries=6 jitter=0", [1, 2, 4, 8, 10, 10]),
        ("exponential 1s cap=1h retries=3 factor=10 jitter=0", [1, 10, 100]),
        ("0s", [0]),
        ("none", []),
    ],
)
def test_text_forms(text, expected):
    assert delays(text) == expected


def test_jitter_belongs_to_the_task_and_stays_under_the_cap():
    text = "exponential 100s cap=100s retries=1"
    spread = [delays(text, f"task-{n}")[0] for n in range(500)]
    assert 80 <= min(spread) < 81 and 99 < max(spread) <= 100
    assert delays(text, "same") == delays(text, "same")


def test_attempt_ten_thousand_waits_for_the_cap():
    assert parse_rule("exponential 1s cap=5m retries=20000 jitter=0").due(10_000, 0, "t") == 300


@pytest.mark.parametrize(
    ("text", "now", "expected"),
    [
        ("onTime-23:59:59-3", (2027, 1, 2, 12), (2027, 1, 2, 23, 59, 59)),
        ("onTime-09:00:00-3", (2027, 1, 2, 9), (2027, 1, 3, 9)),
        ("onTime-09:00:00-3", (2027, 3, 27, 12), (2027, 3, 28, 9)),  # over a clock change
        ("cron 30 9 * * MON-FRI retries=2", (2027, 1, 2, 12), (2027, 1, 4, 9, 30)),
    ],
)
def test_time_of_day_rules_follow_their_zone(text, now, expected):
    rule = parse_rule(text, "Europe/Berlin")
    due = rule.due(0, datetime(*now, tzinfo=BERLIN).timestamp(), "t")
    assert datetime.fromtimestamp(due, BERLIN) == datetime(*expected, tzinfo=BERLIN)
    assert parse_rule(rule.text, "Asia/Tokyo") == rule


@pytest.mark.parametrize("day", [(2027, 3, 28), (2027, 10, 31)])
@pytest.mark.parametrize("text", ["onTime-02:30:00-3", "cron */10 * * * * retries=1"])
def test_a_clock_change_never_gives_a_time_in_the_past(text, day):
    rule = parse_rule(f"{text} zone=Europe/Berlin")
    for minutes in range(0, 240, 7):
        now = (datetime(*day, tzinfo=UTC) + timedelta(minutes=minutes)).timestamp()
        assert now < rule.due(0, now, "t") <= now + 25 * 3600


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("10,30", "give a unit"),
        ("", "not a duration"),
        ("10s,,5m", "not a duration"),
        ("-1s", "not a duration"),
        ("400d", "366d"),
        ("onTime-23:59:59-3", "time zone"),
        ("onTime-24:00:00-3 zone=UTC", "HH:MM:SS"),
        ("onTime-10:00:00-3 zone=Mars/Base", "Mars/Base"),
        ("cron * * * retries=1 zone=UTC", "five fields"),
        ("cron 61 * * * * retries=1 zone=UTC", "minute"),
        ("cron 0 0 * * * zone=UTC", "retries"),
        ("exponential 1s retries=3", "cap="),
        ("exponential 1s cap=1m retries=3 jiter=1", "jiter"),
        ("exponential 1s cap=1m retries=3 factor=nan", "factor"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(text, cause):
    with pytest.raises(ConfigError, match=f"bad rule.*{cause}"):
        parse_rule(text)


@pytest.mark.parametrize("bare", [30, 1.5, "30", None])
def test_a_bare_number_is_not_a_duration(bare):
    with pytest.raises(ValueError, match="unit"):
        parse_duration(bare)


@pytest.mark.parametrize("rule", ["onTime-02:30:00-3", "cron 30 2 * * * retries=3"])
def test_a_time_in_a_skipped_hour_comes_as_that_hour_ends(rule):
    berlin = ZoneInfo("Europe/Berlin")
    now = datetime(2027, 3, 27, 12, tzinfo=berlin).timestamp()
    due = parse_rule(rule, "Europe/Berlin").due(0, now, "")
    assert due == datetime(2027, 3, 28, 3, tzinfo=berlin).timestamp()
