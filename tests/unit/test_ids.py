"""The task id is an idempotency key, so it is the same wherever the same work is done again."""

from contextlib import suppress

import pytest

from kafka_retry import Attempt, NotScheduled, Provided, current_attempt, task_of


def test_a_nested_call_is_protected_on_each_attempt_of_the_outer_one(app, harness):
    charges, repeats = [], []

    def again(order: int, attempt: Attempt = Provided()):
        repeats.append(attempt.task_id)

    @app.retry("charge", retry_with=again)
    def charge(order: int, attempt: Attempt = Provided()):
        charges.append(attempt.task_id)

    @app.retry("checkout", rule="1s,1s")
    def checkout():
        charge(1), charge(2), charge(2)
        raise ConnectionError

    with suppress(ConnectionError):
        checkout()
    harness.advance("1m")
    assert len(set(charges)) == 3 and repeats == charges * 2


def test_an_inner_call_keeps_its_id_when_the_retry_skips_an_earlier_one(app, harness):
    ids = {}

    @app.retry("charge")
    def charge(order: int, attempt: Attempt = Provided()):
        ids.setdefault(order, set()).add(attempt.task_id)

    @app.retry("checkout", rule="1s", suppress=True)
    def checkout(attempt: Attempt = Provided()):
        for order in [2] if attempt.is_retry else [1, 2]:
            charge(order)
        raise ConnectionError

    checkout()
    harness.advance("1m")
    assert len(ids[1] | ids[2]) == 2


def test_a_chosen_id_names_one_task_whichever_way_it_comes(app, harness):
    @app.retry("h")
    def function():
        raise ConnectionError

    with pytest.raises(ConnectionError) as caught:
        function.options(id="order-7")()
    ids = {task_of(caught.value), function.options(id="order-7").submit()}
    assert ids == {app.send("h", id="order-7")} != {app.send("other", id="order-7")}
    with pytest.raises(ValueError, match="batch"):
        function.options(id=1).batch()


def test_switched_off_a_handler_still_has_its_attempt(app):
    @app.retry("h", key="order", write_ahead=True)
    def function(order: int, attempt: Attempt = Provided()):
        assert current_attempt() is attempt
        return attempt.number, attempt.is_retry, attempt.key

    app.configure(enabled=False)
    assert function(7) == (1, False, "7")
    with pytest.raises(NotScheduled, match="switched off"):
        function.submit(7)
