"""What a worker believes about the clock, and about its predecessors."""

import pytest

from kafka_retry.core.bookmarks import handler_id
from kafka_retry.core.offsets import Commit
from kafka_retry.worker.engine.engine import Engine
from kafka_retry.worker.engine.job import Job


@pytest.fixture
def engine(app):
    return Engine(app.settings, {})


@pytest.mark.parametrize("skews", [[-60], [60], [0], [60, -60], [-60, 0]])
def test_a_time_of_the_brokers_is_never_taken_for_earlier_than_it_was(engine, skews):
    for skew in skews:
        for latency in 0.3, 0.02, 0.1:
            engine.intake.saw_append(1000 + latency + skew, 1000, 1000 + 2 * latency)
        assert 2000 <= engine.intake.latest_time_of(2000 + skew) < 2000.025


def test_suspects_are_forgotten_with_the_deaths_that_made_them(app, engine):
    commits = {(app.settings.topics.inbox, 0): Commit(5, "/3,7:1:0//")}
    (partition,) = engine.metadata.assign(commits, 1000, False)
    assert engine.poison.note(partition, leaving=True) == "3,7:1:0;3"
    engine.revoke([partition])  # as in an outage
    engine.recover(1100)
    assert engine.poison.note(partition, leaving=True) == "0"


def test_one_death_with_suspects_of_one_handler_slows_no_other(app):
    for name in "hung", "healthy":
        app.retry(name)(lambda: None)
    first, second = (Engine(app.settings, app._runtime.handlers) for _ in range(2))
    name, note = (app.settings.topics.inbox, 0), f"0,7:1:0;0,{handler_id(b'hung')}"
    (partition,) = first.metadata.assign({name: Commit(5, f"/{note}//")}, 1000, False)
    second.metadata.assign({name: first.metadata.commit(partition, False, 1000)}, 1001, False)
    assert [q.handler.name for q in second.queues if second.poison.watches(q)] == ["hung"]


def test_a_backlog_does_not_bring_a_handler_under_anothers_old_deaths(app):
    for name in "hung", "healthy":
        app.retry(name)(lambda: None)
    engine = Engine(app.settings, app._runtime.handlers)
    note = f"3;0,{handler_id(b'hung')}"
    commits = {(app.settings.topics.inbox, 0): Commit(0, f"/{note}//")}
    (partition,) = engine.metadata.assign(commits, 1000, False)
    for offset, queue in enumerate(engine.queues):
        job = Job(partition, offset, None, b"", {}, 1000, 1000)
        partition.offsets.wants(offset)
        partition.offsets.take(offset, job)
        job.event = {"task_id": str(offset), "generation": 0}
        engine.queues.put(queue, job, 1001)
    for now in 1010, 1040:
        engine.recover(now)
        assert [q.handler.name for q in engine.queues if engine.poison.watches(q)] == ["hung"]
    assert engine.poison.note(partition, leaving=True) == note
