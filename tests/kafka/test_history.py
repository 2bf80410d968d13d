"""The tables and the sink, on each real database."""

from datetime import UTC, datetime
from random import Random

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from kafka_retry.core.decide import Outcome, Policy, decide, revive
from kafka_retry.core.event import new_task
from kafka_retry.core.filters import Filter
from kafka_retry.core.rules import parse_rule
from kafka_retry.db import database, queries, tables
from kafka_retry.db.apply import apply
from kafka_retry.wire.ids import new_id
from tests.support.waiting import until

NOW = 1_800_000_000.123456


@pytest.fixture
def engine(database_url):
    engine = database.connect(database_url)
    database.migrate(engine)
    yield engine
    engine.dispose()


def after(task, outcome, message="down"):
    ran = Outcome(outcome, new_id(), "host", task["due_at"], "OSError", message, "traceback")
    return decide(task, ran, Policy(parse_rule("1s"), 60, 60), task["due_at"] + 0.5)


def rows(engine, table, namespace):
    with engine.connect() as connection:
        found = connection.execute(select(table).where(table.c.namespace == namespace))
        return sorted((tuple(row)[1:] for row in found), key=lambda row: row[:2])


def test_migrations_give_the_declared_schema_and_leave_alembics_own_table_alone(database_url):
    engines = [database.connect(database_url) for _ in range(2)]
    with engines[0].begin() as connection:
        connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32))")
        connection.exec_driver_sql("INSERT INTO alembic_version VALUES ('theirs')")
    for engine in engines:
        database.migrate(engine)
    with engines[0].connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "alembic_version"})
        assert context.get_current_revision() == "theirs"
        ours = {table.name for _, table in compare_metadata(context, tables.metadata)}
        assert ours == {"kafka_retry_version", "kafka_retry_additions"}


def test_events_in_any_order_and_twice_give_the_same_rows(engine):
    submitted = new_task(new_id(), "charge", "42", "{}", NOW)
    first = after(submitted, "failed")
    dead = after(first, "failed")
    replayed = revive(dead, "operator", new_id(), NOW + 9)
    twice = after(replayed, "succeeded"), after(after(replayed, "failed"), "failed")
    other = after(new_task(new_id(), "charge", "43", "{}", NOW), "failed")
    events = [submitted, first, dead, replayed, *twice, other]

    def shuffled(seed):
        mixed = Random(seed).sample(events * 2, len(events) * 2)
        for start in range(0, len(mixed), seed):
            assert apply(engine, f"n{seed}", mixed[start : start + seed]) == 0
        return rows(engine, tables.tasks, f"n{seed}"), rows(engine, tables.attempts, f"n{seed}")

    results = list(map(shuffled, range(1, 9)))
    assert results[1:] == results[:-1]
    with engine.connect() as connection:
        task = queries.find_task(connection, "n1", submitted["task_id"])
        (waiting,) = queries.list_tasks(connection, "n1", Filter(), "waiting")
    assert (task["status"], task["attempts"], task["error_message"]) == ("succeeded", 3, "down")
    assert [row["number"] for row in task["history"]] == [1, 2, None, 3, 4]
    assert waiting["next_due_at"] == datetime.fromtimestamp(NOW + 1.5, UTC)


def test_users_text_is_stored_whole_and_matched_exactly(engine):
    text = "O'Brien %s :x \\ \N{PILE OF POO}\t\n"
    arguments = "x" * 800_000
    events = [
        after(new_task(new_id(), "h", key, arguments, NOW), "failed", f"{text}\0")
        for key in (text, text.upper())
    ]
    assert apply(engine, "n", events) == 0
    with engine.connect() as connection:
        (task,) = queries.list_tasks(connection, "n", Filter(key=text, error="o'brien %s"))
    assert (task["arguments"], task["error_message"]) == (arguments, f"{text}\N{SYMBOL FOR NULL}")


def test_sinks_may_start_together(live, database_url):
    live.given["database_url"] = database_url
    live.send_all("flaky", ({"item": item} for item in range(500)))
    sinks = [live.sink() for _ in range(3)]
    until(lambda: live.statuses() == {"waiting": 500})
    for sink in sinks:
        sink.wait_for("writing history")
        sink.stop()


def test_a_database_outage_delays_history_and_not_retries(live, postgresql):
    live.given["database_url"] = postgresql.new_database()
    worker = live.worker("--sink").joined()
    live.app.send("flaky", {"item": -1})
    until(lambda: live.statuses() == {"succeeded": 1})
    postgresql.stop()
    try:
        live.send_all("flaky", ({"item": item, "failures": 1} for item in range(100)))
        until(live.settled)
        until(lambda: worker.metric("sink_lag") >= 300)
    finally:
        postgresql.start()
    until(lambda: live.statuses() == {"succeeded": 101})
    until(lambda: worker.metric("sink_lag") == 0)


def test_wide_rows_sunk_twice_are_there_once_and_a_refused_one_blocks_nothing(engine):
    with engine.begin() as connection:
        if engine.name == "sqlite":
            connection.exec_driver_sql(
                "CREATE TRIGGER no BEFORE INSERT ON kafka_retry_tasks WHEN new.handler = 'bad' "
                "BEGIN SELECT RAISE(ABORT, 'no'); END"
            )
        else:
            connection.exec_driver_sql("ALTER TABLE kafka_retry_tasks ADD CHECK (handler <> 'bad')")
    events = [
        after(
            new_task(new_id(), "bad" if n == 77 else "h", "", "x" * 1000, NOW), "failed", "e" * 900
        )
        for n in range(20_001)
    ]
    assert [apply(engine, "n", events) for _ in range(2)] == [1, 1]
    for table in tables.tasks, tables.attempts:
        assert len(rows(engine, table, "n")) == 20_000
