"""Live control, breakers, rates and lanes, on the real engine with a clock that the test moves."""

from datetime import datetime, timedelta

import pytest

from kafka_retry import ConfigError, NotScheduled, current_attempt
from kafka_retry.core.control import ALIAS, CONFIG, PAUSE, Control, Entry
from kafka_retry.core.overrides import parse_override
from kafka_retry.core.times import parse_time
from kafka_retry.wire.entries import put, remove


@pytest.fixture
def order(app, harness):
    def order(key, value=None):
        names = app.settings.topics
        write = remove(names, key) if value is None else put(names, key, value, "test")
        app._runtime.sender.publisher.publish([write], 0)
        harness.advance()

    return order


def statuses(harness):
    found = [task.status for task in harness.tasks]
    return {status: found.count(status) for status in set(found)}


def test_a_handlers_live_setting_beats_its_namespaces_which_beats_the_code(app, harness, order):
    function = app.retry("h", rule="1h", suppress=True)(lambda: 1 / 0)

    def delay():
        function()
        return harness.tasks[-1].next_due_at - harness.now

    order((CONFIG, "", "rule"), "10m")
    assert delay() == timedelta(minutes=10)
    order((CONFIG, "h", "rule"), "5m")
    assert delay() == timedelta(minutes=5)
    order((CONFIG, "h", "rule"), "from a later version")
    order((CONFIG, "", "rule"))
    assert delay() == timedelta(hours=1)


@pytest.mark.parametrize("attempts", [1, 2, 6])
def test_the_number_of_attempts_cuts_or_extends_the_rule(app, harness, order, attempts):
    function = app.retry("h", rule="1s,2s", suppress=True)(lambda: 1 / 0)
    order((CONFIG, "h", "attempts"), str(attempts))
    function()
    harness.advance("1m")
    assert harness.dead_letters[0].attempts == attempts


def test_retries_can_be_made_local_or_switched_off(app, harness, order):
    ran = []
    function = app.retry("h")(lambda: ran.append(1) or 1 / 0)
    for key, value, runs in ("retries", "local", 4), ("enabled", "off", 5):
        order((CONFIG, "h", key), value)
        with pytest.raises(ZeroDivisionError):
            function()
        assert (len(ran), harness.tasks) == (runs, [])
    with pytest.raises(NotScheduled, match="switched off"):
        function.submit()


def test_paused_tasks_spend_nothing_and_are_back_within_a_minute(app, harness, order):
    @app.retry("h", lane="endpoint")
    def function(endpoint: str): ...

    order((PAUSE, "h", "a"), True)
    for _ in range(50):
        function.submit("a")
    app.send("h", {"endpoint": "a"})
    function.submit("b")
    harness.advance("1h")
    assert statuses(harness) == {"waiting": 51, "succeeded": 1}
    order((PAUSE, "h", "a"))
    harness.advance("1m")
    assert [task.outcomes for task in harness.tasks] == [["succeeded"]] * 52


def test_a_rate_is_kept_in_each_lane_and_spends_no_attempts(app, harness):
    starts = {"a": [], "b": []}

    @app.retry("h", lane="endpoint", rate="10/s", rule="none")
    def function(endpoint: str):
        starts[endpoint].append(harness.now.timestamp())

    for endpoint in "ab" * 300:
        function.submit(endpoint)
    harness.advance("3m")
    for times in starts.values():
        assert len(times) == 300
        assert all(
            later - earlier > 0.94 for earlier, later in zip(times, times[10:], strict=False)
        )
        assert times[200] - times[0] < 30


def test_an_outage_ten_times_the_rule_ends_with_almost_no_dead_letters(app, harness):
    ends = harness.now + timedelta(seconds=10 * 40)

    def call(broken: bool = False):
        if broken or harness.now < ends:
            raise ConnectionError

    guarded = app.retry("guarded", rule="10s,30s", breaker=True)(call)
    bare = app.retry("bare", rule="10s,30s")(call)
    for _ in range(500):
        guarded.submit()
        bare.submit()
    hopeless = {guarded.submit(broken=True) for _ in range(30)}
    harness.advance("1h")
    dead = [task for task in harness.dead_letters if task.task_id not in hopeless]
    assert sum(task.handler == "bare" for task in dead) == 500
    assert sum(task.handler == "guarded" for task in dead) <= 2
    assert {harness.task(task_id).status for task_id in hopeless} == {"dead"}
    assert "waiting" not in statuses(harness)


def test_one_lanes_breaker_leaves_the_others_alone(app, harness):
    @app.retry("h", lane="endpoint", breaker=True, rule="1s,1s,1s,1s", concurrency=1)
    def function(endpoint: str):
        if endpoint == "down":
            raise ConnectionError

    for endpoint in ["down"] * 100 + ["up"] * 100:
        function.submit(endpoint)
    harness.advance("1s")
    assert statuses(harness) == {"waiting": 100, "succeeded": 100}
    assert sum(task.attempts for task in harness.tasks) < 120


def test_cancel_takes_the_tasks_stored_before_it_and_no_others(app, harness):
    @app.retry("h", key="order", rule="47m")
    def function(order: int):
        if order == 3:
            app.cancel("h", 3)  # while it is running
        if not current_attempt().is_retry:
            raise OSError

    cancelled, other, running = function.submit(1), function.submit(2), function.submit(3)
    harness.advance("1m")
    app.cancel("h", 1)
    later = function.submit(1)
    harness.advance("1h")
    ends = [harness.task(task_id) for task_id in (cancelled, running, other, later)]
    assert [(task.status, task.attempts) for task in ends] == [
        *[("cancelled", 1)] * 2,
        *[("succeeded", 2)] * 2,
    ]


NOW = datetime(2027, 1, 2, 3, 0)  # noqa: DTZ001


@pytest.mark.parametrize(
    ("typed", "minutes_ago"),
    [
        ("2h", 120),
        (" 90 Minutes ago", 90),
        ("1 hour 30 min", 90),
        ("1w", 7 * 1440),
        ("2:15", 45),
        ("23:00", 240),
        ("today", 180),
        ("yesterday 23:30", 210),
        ("2027-01-02 01:00", 120),
        ("2027-01-01", 1620),
    ],
)
def test_times_are_taken_as_people_type_them(typed, minutes_ago):
    assert parse_time(typed, NOW) == NOW.timestamp() - 60 * minutes_ago


def test_a_time_may_name_its_offset_but_may_not_be_ambiguous():
    same = "2027-01-02T03:00Z", "2027-01-02 03:00:00 UTC", "2027-01-02 04:00 +01:00"
    assert len({parse_time(text, NOW) for text in same}) == 1
    for text in "01/02/2027", "5", "25:00":
        with pytest.raises(ConfigError, match="is not a time"):
            parse_time(text, NOW)


def test_a_breaker_spends_no_probe_on_expired_tasks(app, harness):
    back_at = harness.now + timedelta(seconds=20)

    @app.retry("h", breaker=True, deadline="10s", rule="1s,1s,1s,1s,1s")
    def function():
        if harness.now < back_at:
            raise ConnectionError

    for _ in range(300):
        function.submit()
    harness.advance("20s")
    assert statuses(harness) == {"dead": 300}
    for _ in range(80):
        function.submit()
        harness.advance("1s")
    assert statuses(harness)["succeeded"] >= 70


def test_a_fault_in_the_workers_own_code_holds_the_task(app, harness, monkeypatch, caplog):
    task_id = app.retry("h")(lambda: None).submit()
    with monkeypatch.context() as patch:
        patch.setattr("kafka_retry.worker.engine.queues.Queues.put", lambda *_: 1 / 0)
        harness.advance("2h")
    assert "ZeroDivisionError" in caplog.text and statuses(harness) == {"waiting": 1}
    harness.advance("5m")
    assert harness.task(task_id).outcomes == ["succeeded"]


def test_a_time_is_read_in_its_own_zone_or_else_in_the_one_shown():
    now = datetime.fromisoformat("2027-03-01T18:00+02:00")
    expected = datetime.fromisoformat("2027-03-01T14:52Z").timestamp()
    for typed in "16:52", "14:52 UTC", "14:52Z", "today 9:52 -05:00", "2027-03-01 16:52":
        assert parse_time(typed, now) == expected, typed
    assert parse_time("16:52 UTC", now) == expected + 2 * 3600 - 86400


@pytest.mark.parametrize("typed", ["2", "2/sec", "120/min", "120 per Minute", "7200 an hour"])
def test_rates_as_people_type_them(typed):
    assert parse_override("rate", typed) == 2


def after_a_rename(*declared):
    """Newer code has renamed `bill` to `charge`, and an operator has paused that."""
    control = Control()
    for name in declared:
        control.declare([name])
    control.apply((ALIAS, "bill"), Entry("charge", "worker", 1.0))
    control.apply((PAUSE, "charge", ""), Entry(True, "operator", 2.0))
    return control


def test_old_code_obeys_orders_under_its_handlers_new_name():
    control = after_a_rename("bill")
    assert control.names("bill") == ("bill", "charge")
    assert control.is_paused("bill", "")


def test_code_that_declares_both_names_keeps_them_apart():
    assert not after_a_rename("bill", "charge").is_paused("bill", "")
