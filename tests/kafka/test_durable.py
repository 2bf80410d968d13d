"""Write-ahead calls, late results, unique tasks and the outbox."""

import asyncio
import json
import sys
import threading
from contextlib import nullcontext
from datetime import timedelta

import pytest
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from kafka_retry import GiveUp, NotScheduled, RetryAfter, RetryApp, current_attempt, task_of
from kafka_retry.core.event import new_task
from kafka_retry.db import database
from kafka_retry.embedded import EmbeddedKafka
from kafka_retry.embedded.broker import free_port
from kafka_retry.operate.status import status
from tests.support.clear import encode
from tests.support.deployment import COMMAND, Deployment
from tests.support.waiting import until


@pytest.mark.parametrize(
    ("error", "story"),
    [
        (None, ["succeeded"]),
        (OSError, ["failed", "succeeded"]),
        (KeyError, ["not_retryable", "cancelled"]),
        (SystemExit, ["unknown", "succeeded"]),
    ],
)
def test_a_write_ahead_call_is_stored_first_and_ends_once(it, error, story):
    ran = []

    @it.retry(on=OSError, write_ahead=True)
    def charge():
        ran.append(current_attempt().number)
        if error and len(ran) == 1:
            raise error

    with pytest.raises(error) if error else nullcontext() as caught:
        it.call(charge)
    assert it.story() == story and len(ran) == 1 + (len(story) == 2 and "succeeded" in story)
    assert not error or bool(task_of(caught.value)) == (error is not KeyError)


def test_a_call_killed_midway_is_retried(live):
    script = "from tests.support.service import *; ahead(1, 3600)"
    live.worker("--sink")
    caller = live.spawn(sys.executable, "-c", script)
    until(lambda: live.statuses() == {"running": 1})
    caller.kill()
    until(lambda: live.statuses() == {"succeeded": 1})
    outcomes = "SELECT outcome FROM kafka_retry_attempts ORDER BY number"
    assert live.query(outcomes) == [("unknown",), ("succeeded",)]


def test_calls_that_succeeded_while_the_workers_were_down_do_not_run_again(live):
    calls = 100_000
    script = f"""
from concurrent.futures import ThreadPoolExecutor
from kafka_retry import RetryApp
call = RetryApp().retry("ahead", write_ahead=True, timeout="1s")(lambda item, seconds: None)
with ThreadPoolExecutor(16) as pool:
    list(pool.map(lambda n: [call(item, 0) for item in range({calls // 16})], range(16)))
"""
    assert live.spawn(sys.executable, "-c", script).wait() == 0
    worker = live.worker()
    until(live.settled, 120)
    assert worker.metric("attempts_total", outcome="succeeded") == calls
    assert live.ledger.count() == 0 and worker.memory() < 150


def test_without_kafka_a_write_ahead_call_does_not_run(app, harness):
    with harness.kafka_down(), pytest.raises(NotScheduled):
        app.retry("h", write_ahead=True)(lambda: pytest.fail("it ran"))()


def test_an_outer_task_covers_a_write_ahead_call_too(app, harness):
    inner = app.retry("inner", write_ahead=True)(lambda: 1 / 0)
    app.retry("outer", rule="1h", suppress=True)(lambda: inner())()
    harness.advance("30m")
    assert {t.handler: t.status for t in harness.tasks} == {
        "inner": "cancelled",
        "outer": "waiting",
    }


def test_results_that_are_instant_missing_late_repeated_or_unknown(it):
    tokens = []

    @it.retry(late_result="1s", rule="0s,0s,0s,0s")
    def hand_over():
        tokens.append(current_attempt().token)
        if len(tokens) == 1:  # before the handler has even returned
            it.app.resolve(tokens[0], "the bank said no")
            it.app.resolve(tokens[0])
        if len(tokens) == 3:
            it.app.resolve(tokens[1])  # after its deadline
            raise OSError
        if len(tokens) == 4:
            it.app.resolve(tokens[3].replace(".4.", ".9."), GiveUp())
            it.app.resolve(tokens[3])

    it.call(hand_over)
    assert it.story() == ["failed", "timed_out", "failed", "succeeded"]


def test_the_brokers_rounding_makes_no_retry_after_a_result_early(app, harness):
    tokens = []
    function = app.retry("h", late_result=True, rule="1s")(
        lambda: tokens.append(current_attempt().token)
    )
    task_id = function.submit()
    harness.advance(timedelta(microseconds=900))  # which the broker's milliseconds leave out
    app.resolve(tokens[0], "down")
    harness.advance()
    assert harness.task(task_id).next_due_at == harness.now + timedelta(seconds=1)


def test_a_workers_lease_waits_for_kafka_and_never_goes_to_the_outbox(retry_harness, tmp_path):
    app = RetryApp("shop", outbox_url=f"sqlite:///{tmp_path}/shop.db")
    harness, ran = retry_harness(app), []
    app.retry("h", late_result=True)(lambda: ran.append(current_attempt().number)).submit()
    with harness.kafka_down():
        harness.advance("10s")
    assert ran == []
    harness.advance("1m")
    assert ran == [1]


def test_a_result_may_choose_the_delay_or_give_up_and_has_five_minutes(app, harness):
    tokens = []
    function = app.retry("h", late_result=True, rule="1s,1s")(
        lambda: tokens.append(current_attempt().token)
    )
    task_id = function.submit()
    harness.advance("299s")
    assert harness.task(task_id).status == "running"
    app.resolve(tokens[0], RetryAfter("1h"))
    harness.advance()
    assert harness.task(task_id).next_due_at == harness.now + timedelta(hours=1)
    harness.advance("1h")
    asyncio.run(app.aresolve(tokens[1], GiveUp("no such account")))
    harness.advance()
    assert harness.task(task_id).outcomes == ["failed", "gave_up"]
    with pytest.raises(ValueError, match="not a token"):
        app.resolve("42")


def test_a_result_from_another_producer_is_a_small_event(live):
    tokens = []
    live.app.retry("h", late_result=True)(lambda: tokens.append(current_attempt().token))()
    task_id, generation, attempt, partition = tokens[0].split(".")
    fields = {
        "kind": "result",
        "outcome": "succeeded",
        "generation": int(generation),
        "attempt": int(attempt),
    }
    live.produce(
        live.topics.leases,
        encode(new_task(task_id, "", "", "", 0) | fields),
        partition=int(partition),
    )
    assert live.app.run_due() == 1 and live.history(task_id)[-1]["kind"] == "succeeded"


def test_further_failures_merge_into_the_open_task(it):
    retried = []

    @it.retry(key="order", unique=True, rule="3s", suppress=True)
    def charge(order: int):
        if not current_attempt().is_retry:
            raise OSError("down")
        retried.append(order)

    for order in 1, 1, 1, 2:
        it.call(charge, order)
    story = it.story()
    assert sorted(retried) == [1, 2]
    assert [story.count(kind) for kind in ("merged", "absorbed", "succeeded")] == [2, 2, 2]


def test_a_later_success_closes_the_open_task_but_not_a_failure_after_it(it):
    charged = []

    @it.retry(key="order", unique=True, rule="2s", suppress=True)
    def charge(order: int, how: str):
        if how != "by hand" and not current_attempt().is_retry:
            raise OSError
        charged.append(how)

    for how in "old", "by hand", "new":
        it.call(charge, 1, how)
    assert it.story().count("cancelled") == 1 and charged == ["by hand", "new"]


def test_a_failure_after_the_last_attempt_began_is_not_swallowed(live, database_url):
    live.given["database_url"] = database_url
    began, release, synced = threading.Event(), threading.Event(), []

    @live.app.retry("sync", key="user", unique=True)
    def sync(user: int, version: int):
        began.set()
        release.wait()
        synced.append(version)

    def at_work():
        return sum(worker["partitions"] > 0 for worker in status(live.app.settings).workers)

    live.create_topics()
    with live.app.worker(), live.app.worker():
        until(lambda: at_work() == 2)  # or a rebalance could repeat the first attempt
        sync.submit(1, 1)
        assert began.wait(60)
        sync.submit(1, 2)
        until(lambda: sum(map(live.writes, live.topics.tiers)))  # it is waiting for the first
        release.set()
        until(lambda: synced == [1, 2], explain=lambda: synced)


def test_only_unique_tasks_wait_for_the_database(live):
    folder, ran = live.folder / "not yet", []
    app = live.new_app(database_url=f"sqlite:///{folder}/db")
    app.retry("unique", key="name", unique=True)(lambda name: ran.append(name)).submit("unique")
    app.retry("other")(lambda name: ran.append(name)).submit("other")
    with app.worker():
        until(lambda: ran and sum(map(live.writes, live.topics.tiers)))
        assert ran == ["other"]
        folder.mkdir()
        until(lambda: ran == ["other", "unique"])


def relay(live):
    process = live.spawn(*COMMAND, "relay")
    process.wait_for("the outbox is ready")
    return process


def test_a_task_exists_only_if_its_transaction_commits_and_relays_share_the_work(
    live, database_url
):
    live.given["outbox_url"] = database_url
    relays = relay(live), relay(live)
    function = live.app.retry("flaky")(lambda item: None)
    engine = database.connect(database_url)
    with Session(engine) as session:
        function.options(within=session).submit(-1)
        session.rollback()
        with function.options(within=session).batch() as batch:
            ids = [batch.submit(item) for item in range(6000)]
        session.commit()
    engine.dispose()
    live.worker()
    until(lambda: live.ledger.count() >= 6000)
    for process in relays:
        process.stop()
    until(live.settled)
    assert sorted(run.task_id for runs in live.ledger.runs.values() for run in runs) == sorted(ids)


def test_the_relay_makes_the_leases_topic_for_a_namespaces_first_lease(live):
    live.given["outbox_url"] = f"sqlite:///{live.folder}/outbox.db"
    cut_off = live.new_app(bootstrap_servers=f"127.0.0.1:{free_port()}", publish_timeout="1s")
    cut_off.retry("ahead", write_ahead=True)(lambda: None)()
    relay(live)
    until(lambda: live.topics.leases in live.admin.list_topics().topics)
    until(lambda: len(live.records(live.topics.leases)) == 2)  # the lease and its result


DJANGO = """
import django, json, sys
from django.conf import settings
settings.configure(DATABASES={"default": json.loads(sys.argv[1])})
django.setup()
from django.db import connection, transaction
from tests.support.service import flaky

with transaction.atomic():
    flaky.options(within=connection).submit(1)
with transaction.atomic():
    flaky.options(within=connection).submit(2)
    transaction.set_rollback(True)
"""


def test_djangos_and_async_transactions(live, postgresql):
    url = live.given["outbox_url"] = postgresql.new_database()
    relay(live)
    django = {"ENGINE": "django.db.backends.postgresql", "NAME": url.rpartition("/")[2]}
    django |= {"USER": "postgres", "HOST": "127.0.0.1", "PORT": postgresql.port}
    process = live.spawn(sys.executable, "-c", DJANGO, json.dumps(django))
    assert process.wait() == 0, process.log

    async def service():
        engine = create_async_engine(url.replace("postgresql", "postgresql+psycopg"))
        async with AsyncSession(engine) as session, session.begin():
            await live.app.asend("flaky", {"item": 3}, within=session)
        await engine.dispose()

    asyncio.run(service())
    live.worker()
    until(lambda: {1, 3} <= live.ledger.runs.keys())
    assert sorted(live.ledger.runs) == [1, 3]


def test_ten_thousand_failures_during_a_total_outage_are_all_retried(tmp_path):
    outbox = {"outbox_url": f"sqlite:///{tmp_path}/outbox.db", "publish_timeout": "1s"}
    with EmbeddedKafka() as kafka, Deployment(kafka, "outage", tmp_path, **outbox) as live:
        failing = live.app.retry("flaky", rule="1s")(lambda item: 1 / 0)
        live.worker().joined()
        relay(live)
        kafka.nodes[0].kill()
        ids = []
        for item in range(10_000):  # at a second each, if callers went on waiting for Kafka
            with pytest.raises(ZeroDivisionError) as caught:
                failing(item)
            ids.append(task_of(caught.value))
        kafka.nodes[0].launch()
        until(lambda: len(live.ledger.runs) == 10_000, 120)
        assert [live.ledger.runs[item][0].task_id for item in range(10_000)] == ids
        until(
            lambda: (
                not live.app._runtime.sender.fallback.kafka_is_down(
                    live.app._runtime.sender.publisher
                )
            )
        )


def test_the_outbox_in_the_testing_helper(retry_harness, tmp_path):
    app = RetryApp("shop", outbox_url=f"sqlite:///{tmp_path}/shop.db")
    harness, ran = retry_harness(app), []
    function = app.retry("h", write_ahead=True)(lambda name: ran.append(name))
    with harness.kafka_down():
        function("in an outage")
    with app._runtime.sender.fallback.engine().begin() as connection:
        function.options(within=connection, delay="1m").submit("in a transaction")
    harness.advance("1h")
    assert ran == ["in an outage", "in a transaction"]
    assert [task.status for task in harness.tasks] == ["succeeded"] * 2
