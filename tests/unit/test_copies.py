"""The second copy of a retry, which a crash can leave, ends without running."""

from contextlib import suppress

import pytest

from kafka_retry import current_attempt


@pytest.fixture
def attempts(app, harness):
    """Of a task that has failed once, and whose retry is due."""
    numbers = []

    @app.retry("flaky", rule="0s")
    def flaky():
        numbers.append(current_attempt().number)
        raise ConnectionError("down")

    with suppress(ConnectionError):
        flaky()
    return numbers


def test_two_copies_that_are_read_together_run_once(app, harness, attempts):
    (retry,) = harness._cluster.logs[app.settings.topics.inbox, 0]
    harness._cluster.append([retry.write])
    harness.advance()
    assert attempts == [1, 2] and len(harness.dead_letters) == 1


def test_a_record_read_before_its_move_is_acknowledged_is_no_copy(harness, attempts):
    driver, engine, now = harness._driver, harness._driver.engine, harness.now.timestamp()
    engine.queues.reconfigure()
    driver.read(now)
    (queue,) = engine.queues.active
    (job,) = engine.queues.withdraw(queue, lambda job: True)
    engine.outcomes.move(job, now)
    harness._cluster.append(write for write, _ in engine.outbound.take())
    driver.read(now)
    engine.outbound.acknowledged(job)
    harness.advance()
    assert attempts == [1, 2]
