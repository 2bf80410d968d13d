import asyncio
from contextlib import suppress

import pytest

from kafka_retry import NotScheduled, task_of


@pytest.fixture
def inner(app):
    @app.retry("inner", rule="1h")
    def inner():
        raise ConnectionError

    return inner


def handlers(harness):
    return sorted(task.handler for task in harness.tasks)


@pytest.mark.parametrize("wrapped", [False, True])
def test_the_outer_task_covers_a_failure_that_propagates(app, harness, inner, wrapped):
    @app.retry("outer", rule="1s,1s")
    def outer():
        try:
            inner()
        except ConnectionError as error:
            assert task_of(error) is None
            if wrapped:
                raise RuntimeError from error
            raise

    with pytest.raises((ConnectionError, RuntimeError)):
        outer()
    harness.advance("1m")
    assert [(task.handler, task.attempts) for task in harness.tasks] == [("outer", 3)]


@pytest.mark.parametrize("in_worker", [False, True])
def test_a_caught_failure_is_stored_when_the_outer_call_ends(app, harness, inner, in_worker):
    during = []

    @app.retry("outer")
    def outer():
        with suppress(ConnectionError):
            inner()
        during.extend(handlers(harness))

    outer.submit() if in_worker else outer()
    harness.advance()
    assert "inner" not in during and handlers(harness).count("inner") == 1


def test_a_failure_that_the_outer_call_does_not_retry_is_stored(app, harness, inner):
    with pytest.raises(ConnectionError) as caught:
        app.retry("outer", on=KeyError)(lambda: inner())()
    assert harness.task(task_of(caught.value)).handler == "inner" and len(harness.tasks) == 1


def test_a_failure_is_stored_when_the_outer_call_cannot_be(app, harness, inner):
    with pytest.raises(NotScheduled):
        app.retry("outer")(lambda value: inner())(object())
    assert handlers(harness) == ["inner"]


def test_the_middle_task_covers_the_innermost(app, harness, inner):
    middle = app.retry("middle")(lambda: inner())

    @app.retry("outer")
    def outer():
        with suppress(ConnectionError):
            middle()
        raise KeyError

    with pytest.raises(KeyError):
        outer()
    assert handlers(harness) == ["middle", "outer"]


def test_a_suppressed_failure_is_stored_at_once(app, harness):
    quiet = app.retry("quiet", suppress=True)(lambda: 1 / 0)
    assert app.retry("outer")(lambda: quiet() or handlers(harness))() == ["quiet"]


def test_a_failure_after_the_outer_call_has_ended_is_stored_at_once(app, harness):
    @app.retry("late")
    async def late():
        raise ConnectionError

    @app.retry("outer")
    async def outer():
        return asyncio.create_task(late())

    async def main():
        await (await outer())

    with pytest.raises(ConnectionError) as caught:
        asyncio.run(main())
    assert harness.task(task_of(caught.value)).handler == "late"


def test_a_cancelled_outer_call_still_stores_what_it_kept(app, harness, inner):
    @app.retry("outer")
    async def outer():
        with suppress(ConnectionError):
            inner()
        await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(outer(), 0.01))
    assert handlers(harness) == ["inner"]
