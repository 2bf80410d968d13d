"""The tables and the sink, on each real database."""

from datetime import UTC, datetime
from random import Random

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from confluent_kafka import TopicPartition
from sqlalchemy import select

from kafka_retry import Unavailable
from kafka_retry.core.decide import Outcome, Policy, decide, revive
from kafka_retry.core.event import LED_TO, new_task
from kafka_retry.core.filters import Filter
from kafka_retry.core.rules import parse_rule
from kafka_retry.db import database, queries, tables
from kafka_retry.db.apply import apply, apply_batch
from kafka_retry.db.prune import prune_some
from kafka_retry.handlers.diagnostics import describe
from kafka_retry.operate.status import status
from kafka_retry.wire.codec import decode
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


TRIGGERS = {
    "postgresql": "CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF {} THEN "
    "RAISE 'erased'; END IF; RETURN new; END $$; CREATE TRIGGER no BEFORE INSERT ON "
    "kafka_retry_tasks FOR EACH ROW EXECUTE FUNCTION no()",
    "mysql": "CREATE TRIGGER no_way BEFORE INSERT ON kafka_retry_tasks FOR EACH ROW IF {} THEN "
    "SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'erased'; END IF",
    "sqlite": "CREATE TRIGGER no BEFORE INSERT ON kafka_retry_tasks WHEN {} "
    "BEGIN SELECT json('erased'); END",
}


@pytest.mark.parametrize("condition", ["new.handler = 'bad'", "1 = 1"])
def test_a_refused_row_is_set_aside_but_a_database_that_refuses_all_is_waited_for(
    engine, condition
):
    with engine.begin() as connection:
        connection.exec_driver_sql(TRIGGERS[engine.name].format(condition))
    events = [new_task(new_id(), name, "", "{}", NOW) for name in ("a", "bad", "c")]
    if condition == "1 = 1":
        with pytest.raises(Unavailable):
            apply(engine, "n", events)
        return
    assert apply(engine, "n", events) == 1 and len(rows(engine, tables.tasks, "n")) == 2
    ((*_, kept),) = rows(engine, tables.refused, "n")
    assert decode(kept) == events[1]


def test_paging_reaches_each_task_once_when_times_are_equal(engine, monkeypatch):
    monkeypatch.setattr(queries, "_SEARCHED", 40)
    events = [new_task(new_id(), "ab"[n % 2], "", "{}", NOW + n // 70) for n in range(300)]
    apply(engine, "n", events)
    for handler in None, "a":
        seen, after = [], None
        with engine.connect() as connection:
            while after or not seen:
                cursor = after and queries.Cursor.parse(str(after))
                page, after = queries.search(
                    connection, "n", Filter(handler, limit=50), None, cursor
                )
                seen += [task["task_id"] for task in page]
        assert sorted(seen) == sorted(
            e["task_id"] for e in events if handler in (None, e["handler"])
        )


def test_an_error_is_found_as_it_is_shown_and_a_key_exactly(engine):
    message = "Ошибка ΟΔΟΣ É 100% (x|y)\n  [at] a\\b"
    events = [
        after(new_task(new_id(), "h", key, "{}", NOW), "failed", message) for key in ("a", "a ")
    ]
    apply(engine, "n", events)
    found = "OSError: Ошибка", "ошибка οδος é", "100% (x|y) [at] a\\b", "oserror: ОШИБ…"
    with engine.connect() as connection:
        for text, count in *((text, 2) for text in found), ("100_", 0), ("x.y", 0):
            assert len(queries.list_tasks(connection, "n", wanted := Filter(error=text))) == count
            assert sum(map(wanted.matches, events)) == count
        assert [t["key"] for t in queries.list_tasks(connection, "n", Filter(key="a"))] == ["a"]


def test_history_that_expired_unread_is_an_error_everywhere(live):
    live.app.send("h")
    sink = live.sink()
    until(lambda: live.statuses() and not status(live.app.settings).sink_lag)
    sink.stop()
    live.send_all("flaky", ({"item": item} for item in range(10)))
    live.app._runtime.sender.publisher.close()
    expired = [TopicPartition(live.topics.history, n, -1) for n in range(2)]
    for answer in live.admin.delete_records(expired).values():
        answer.result()
    sink = live.sink()
    until(lambda: sink.metric("errors_total", kind="history_expired") == 10)
    sink.stop()
    assert "ERROR" in sink.log and status(live.app.settings).history_lost == 10
    assert "10 events expired unread" in live.cli("doctor", status=1).stdout


def test_what_only_adds_to_a_story_does_not_bring_back_a_pruned_task(engine):
    failed = after(new_task(new_id(), "h", "", "{}", NOW), "failed")
    apply(engine, "n", [failed, after(failed, "succeeded")])
    assert prune_some(engine, "n", NOW + 60) == 1
    apply_batch(engine, "n", [], [failed], prunes=True)
    assert rows(engine, tables.tasks, "n") == rows(engine, tables.attempts, "n") == []


def test_each_stack_is_stored_once_and_sql_still_reads_whole_tracebacks(engine):
    def failure(message, causes):
        error = None
        for text in *causes, message:
            try:
                raise OSError(text) from error
            except OSError as raised:
                error = raised
        outcome = Outcome("failed", new_id(), "host", NOW, *describe(error)[:3])
        return decide(
            new_task(new_id(), "h", "", "{}", NOW), outcome, Policy(parse_rule("1s"), 1, 1), NOW
        )

    alike = [failure(f"order {n} é\n  and 'more'", [f"at {n}", "", f"at {n}"]) for n in range(50)]
    odd = [failure("{{1}}", ["a"]), failure("", []), failure("x", list("abcde"))]
    odd.append(failure("x", [f"a{LED_TO}b"]))
    assert (
        apply(engine, "n", alike) == 0
        and len(rows_of(engine, "SELECT * FROM kafka_retry_stacks")) == 1
    )
    assert apply(engine, "n", odd) == 0
    stored = dict(rows_of(engine, "SELECT event_id, traceback FROM kafka_retry_attempts"))
    assert stored == {event["event_id"]: event["traceback"] for event in alike + odd}


def rows_of(engine, query):
    with engine.connect() as connection:
        return connection.exec_driver_sql(query).all()
