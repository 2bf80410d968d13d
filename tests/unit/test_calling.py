import asyncio
import inspect
import subprocess
import sys
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from kafka_retry import (
    ConfigError,
    GiveUp,
    NotScheduled,
    RetryAfter,
    RetryApp,
    current_attempt,
    task_of,
)


@pytest.fixture(params=["plain", "async"])
def declare(request, app):
    """Declares `body` as a handler of either kind, and returns a plain way to call it."""

    def declare(body, name="h", **options):
        if request.param == "plain":
            return app.retry(name, **options)(lambda item=1: body())

        async def function(item=1):
            return body()

        decorated = app.retry(name, **options)(function)
        return lambda *args: asyncio.run(decorated(*args))

    return declare


def raising(*errors):
    """A body that raises these in turn, and then succeeds."""
    pending = list(errors)

    def body():
        if pending:
            raise pending.pop(0)
        return "done"

    return body


def test_a_call_that_succeeds_makes_no_task(declare, harness):
    assert declare(raising())() == "done"
    assert harness.tasks == []


def test_a_failure_is_stored_and_raised_with_a_note(declare, harness):
    error = ConnectionError("down")
    with pytest.raises(ConnectionError) as caught:
        declare(raising(error), key="item", rule="10s")(42)
    assert caught.value is error and task_of(error) in error.__notes__[0]
    task = harness.task(task_of(error))
    assert (task.status, task.key, task.error_message) == ("waiting", "42", "down")
    assert task.next_due_at == harness.now + timedelta(seconds=10)


def test_suppress_returns_none(declare, harness):
    assert declare(raising(OSError()), suppress=True)() is None
    assert len(harness.tasks) == 1


@pytest.mark.parametrize("on", [OSError, (KeyError, OSError), lambda e: isinstance(e, OSError)])
def test_other_errors_pass_through_untouched(declare, harness, on):
    call = declare(raising(ValueError(), KeyboardInterrupt(), OSError()), on=on, suppress=True)
    for kind in ValueError, KeyboardInterrupt:
        with pytest.raises(kind) as caught:
            call()
        assert task_of(caught.value) is None and not hasattr(caught.value, "__notes__")
    assert harness.tasks == []
    call()
    assert len(harness.tasks) == 1


def test_each_gap_is_its_own_and_the_attempt_is_visible(declare, harness):
    seen = []

    def body():
        attempt = current_attempt()
        seen.append((harness.now, attempt.task_id, attempt.key, attempt.number, attempt.is_retry))
        raise OSError

    declare(body, rule="47s400ms,0s,3h,365d", key="item", suppress=True)(7)
    harness.advance("366d")
    (task,) = harness.dead_letters
    gaps = [(later[0] - earlier[0]).total_seconds() for earlier, later in pairwise(seen)]
    assert gaps == [47.4, 0, 3 * 3600, 365 * 86400]
    assert [entry[1:] for entry in seen] == [(task.task_id, "7", n, n > 1) for n in range(1, 6)]
    assert current_attempt() is None


@pytest.mark.parametrize(
    ("errors", "rule", "outcomes"),
    [
        ([OSError()], "none", ["failed"]),
        ([GiveUp()], "1s", ["gave_up"]),
        ([OSError(), GiveUp()], "1s,1s", ["failed", "gave_up"]),
        ([OSError(), ValueError()], "1s,1s", ["failed", "not_retryable"]),
        ([OSError(), SystemExit()], "1s,1s", ["failed", "not_retryable"]),
        ([RetryAfter("1s"), RetryAfter("1s")], "1h", ["failed", "failed"]),
    ],
)
def test_ways_to_die(declare, harness, errors, rule, outcomes):
    declare(raising(*errors), on=OSError, rule=rule, suppress=True)()
    harness.advance("1m")
    assert [task.outcomes for task in harness.dead_letters] == [outcomes]


def test_retry_after_sets_the_next_delay_up_to_the_cap(declare, harness):
    errors = RetryAfter("90s"), RetryAfter(timedelta(days=9999))
    declare(raising(*errors), on=OSError, rule="1s,1s", suppress=True)()
    assert harness.tasks[0].next_due_at - harness.now == timedelta(seconds=90)
    harness.advance("90s")
    assert harness.tasks[0].next_due_at - harness.now == timedelta(days=1)


def test_a_replay_keeps_the_id_and_starts_the_rule_afresh(declare, harness):
    declare(raising(*[OSError()] * 3), rule="5s", suppress=True)()
    harness.advance("5s")
    assert harness.replay() == 1
    harness.advance("5s")
    (task,) = harness.tasks
    assert (task.status, task.attempts) == ("succeeded", 4)


def test_a_broken_predicate_or_key_loses_nothing(declare, harness):
    declare(raising(OSError()), on=lambda error: error.status, key="item.nope", suppress=True)()
    assert [task.key for task in harness.dead_letters] == [None]


def test_a_call_with_the_wrong_arguments_makes_no_task(declare, harness):
    with pytest.raises(TypeError):
        declare(raising(), suppress=True)(1, 2, 3)
    assert harness.tasks == []


@dataclass
class Order:
    id: int
    customer: dict[str, str]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("order.id", "7"),
        ("order.customer.name", "a"),
        ("n", "3"),
        (lambda order: order.id * 2, "14"),
    ],
)
def test_keys(app, harness, key, expected):
    @app.retry("h", key=key)
    def ship(order: Order, n: int = 3): ...

    assert harness.task(ship.submit(Order(7, {"name": "a"}))).key == expected


def test_submit_options_and_send(app, harness):
    ran = {}

    @app.retry("h", rule="1h")
    def function(item: str):
        ran.setdefault(item, []).append((harness.now - start).total_seconds())
        raise OSError

    start = harness.now
    function.submit("now")
    function.options(delay="47s").options(rule="1s").submit("delay")
    function.options(at=start + timedelta(minutes=2), rule="none").submit("at")
    function.options(at=start - timedelta(days=1)).submit("past")
    app.send("h", {"item": "sent"}, delay=timedelta(seconds=3))
    with function.options(delay="5s").batch() as batch:
        batch.submit("batch")
    harness.advance("10m")
    expected = {"now": [0], "delay": [47, 48], "at": [120], "past": [0], "sent": [3], "batch": [5]}
    assert ran == expected
    with pytest.raises(RuntimeError, match="inside its `with`"):
        batch.submit("late")
    with pytest.raises(ValueError, match="time zone"):
        function.options(at=datetime(2027, 1, 1))  # noqa: DTZ001


def test_an_async_test_runs_handlers_on_its_own_loop(app, harness):
    loops = []

    @app.retry("h")
    async def function():
        loops.append(asyncio.get_running_loop())

    async def test():
        await function.asubmit()
        await app.asend("h")
        async with function.batch() as batch:
            await batch.asubmit()
        await harness.aadvance()
        assert loops == [asyncio.get_running_loop()] * 3

    asyncio.run(test())


@pytest.mark.parametrize("arguments", [{"item": "x"}, {}, {"item": 1, "more": 2}])
def test_arguments_that_do_not_fit_are_held_for_an_hour(app, harness, arguments):
    @app.retry("h")
    def function(item: int): ...

    task_id = app.send("h", arguments)
    harness.advance("59m")
    assert harness.task(task_id).status == "waiting"
    harness.advance("7m")
    task = harness.task(task_id)
    assert (task.status, task.attempts) == ("dead", 0) and "do not fit" in task.reason


def test_an_unknown_handler_waits_for_a_deploy(app, harness):
    early, never = app.send("new"), app.send("typo")
    harness.advance("30m")
    app.retry("new")(lambda: None)
    harness.advance("40m")
    assert harness.task(early).outcomes == ["succeeded"]
    assert harness.task(never).reason == "no handler is named 'typo'"


def test_the_off_switch(retry_harness):
    app = RetryApp("off", enabled=False)
    harness = retry_harness(app)
    function = app.retry("h", suppress=True)(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        function()
    with pytest.raises(NotScheduled, match="switched off"):
        function.submit()
    assert harness.tasks == []


def generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda a: 0, {"retries": 3}, "unknown option 'retries'"),
        (lambda a: 0, {"rule": "soon"}, "bad rule 'soon'"),
        (lambda a: 0, {"timeout": 5}, "not a duration"),
        (lambda a: 0, {"key": "b.id"}, "'b.id' names no parameter"),
        (lambda a: 0, {"on": OSError()}, "`on` takes"),
        (generator, {}, "generator"),
    ],
)
def test_a_wrong_declaration_fails_at_import(app, function, options, message):
    with pytest.raises(ConfigError, match=f"handler 'h': .*{message}"):
        app.retry("h", **options)(function)


def test_names_are_required_and_unique(app):
    with pytest.raises(ConfigError, match="bad handler name"):
        app.retry(lambda: 0)
    app.retry("h")(lambda: 0)
    with pytest.raises(ConfigError, match="declared twice"):
        app.retry("h")(lambda: 0)


def test_frameworks_see_the_original_function(app):
    async def original(item: int) -> str:
        """Its docstring."""

    decorated = app.retry("h")(original)
    assert inspect.iscoroutinefunction(decorated) and decorated.__doc__ == original.__doc__
    assert inspect.signature(decorated) == inspect.signature(original)


def test_declaring_an_app_connects_to_nothing_and_imports_little():
    script = """
import sys, psutil
from kafka_retry import RetryApp
RetryApp("billing").retry("h")(lambda: 0)()
print(psutil.Process().num_threads(), {"sqlalchemy", "typer", "rich", "alembic"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1 set()\n"
