"""The main job, on real Kafka and through the real commands."""

import asyncio
import os
import signal
import threading
import time
from itertools import pairwise

import pytest

from kafka_retry import current_attempt, task_of
from tests.support.waiting import until


def test_a_failed_call_climbs_the_tiers_dies_and_is_replayed(live):
    @live.app.retry("flaky", rule="1s", key="item")
    def flaky(item: int, failures: int):
        raise ConnectionError("first")

    worker = live.worker("--sink", rule="1s,2s").joined()
    with pytest.raises(ConnectionError) as caught:
        flaky(7, failures=4)
    task_id = task_of(caught.value)

    (dead,) = until(lambda: live.json("dlt", "list", "--handler", "flaky"))
    assert (dead["task_id"], dead["key"], dead["attempts"]) == (task_id, "7", 3)
    assert [live.writes(tier) for tier in live.topics.tiers[:3]] == [1, 1, 0]
    assert live.json("dlt", "replay", "--handler", "slow") == [{"replayed": 0}]
    assert live.json("dlt", "replay", "--task-id", task_id) == [{"replayed": 1}]
    assert live.json("dlt", "list") == []
    assert "name no dead letter" in live.cli("dlt", "replay", "--task-id", task_id, status=1).stderr

    until(lambda: live.statuses() == {"succeeded": 1})
    (task,) = live.json("tasks", "show", task_id)
    assert [(row["number"], row["outcome"]) for row in task["history"]] == [
        *[(number, "failed") for number in (1, 2, 3)],
        (None, "replayed"),
        (4, "failed"),
        (5, "succeeded"),
    ]
    assert 'raise ConnectionError("down")' in live.cli("tasks", "show", task_id).stdout
    assert task_id in live.cli("tasks", "list", "--key", "7", "--status", "succeeded").stdout
    assert worker.metric("attempts_total", handler="flaky", outcome="failed") == 3
    assert worker.metric("dead_letters_total") == 1
    assert worker.metric("attempt_lateness_seconds_count") == 4
    worker.stop()


def test_ten_thousand_tasks_survive_a_killed_worker(live, postgresql):
    delays = 1, 2, 5
    live.given |= {"database_url": postgresql.new_database(), "rule": "1s,2s,5s", "partitions": 6}
    live.sink()
    victim, survivor = live.worker().joined(), live.worker().joined()
    failures = [item % 5 for item in range(10_000)]
    ids = live.send_all("flaky", ({"item": i, "failures": n} for i, n in enumerate(failures)))
    attempts = sum(min(n + 1, 4) for n in failures)

    until(lambda: live.ledger.count() > attempts / 2)
    victim.kill()
    until(live.settled, 120)
    until(lambda: live.statuses() == {"succeeded": 8000, "dead": 2000})

    rows = live.query("SELECT task_id, status, attempts FROM kafka_retry_tasks")
    assert sorted(rows) == sorted(
        (task_id, "dead" if n == 4 else "succeeded", min(n + 1, 4))
        for task_id, n in zip(ids, failures, strict=True)
    )
    recorded = "SELECT count(DISTINCT (task_id, number)) FROM kafka_retry_attempts"
    until(lambda: live.query(recorded) == [(attempts,)])
    assert {event["task_id"] for event in live.dead()} == set(ids[4::5])
    runs = live.ledger.runs
    assert {run.pid for item in runs for run in runs[item]} == {victim.pid, survivor.pid}
    for item, n in enumerate(failures):
        first = [min(r.at for r in runs[item] if r.number == k + 1) for k in range(min(n + 1, 4))]
        assert all(b - a >= d for (a, b), d in zip(pairwise(first), delays, strict=False))


def test_a_hung_handlers_backlog_blocks_nobody_and_takes_no_memory(live):
    worker = live.worker().joined()
    idle = worker.memory()
    live.send_all("hung", ({"padding": "x" * 200} for _ in range(100_000)))
    live.send_all("flaky", ({"item": item, "failures": 1} for item in range(100)))

    until(lambda: live.ledger.count() == 200)
    until(lambda: worker.metric("backlog", state="overdue") == 100_000)
    assert live.writes(live.topics.inbox) == 100_100 and not worker.metric("holds_total")
    assert worker.metric("attempts_total", handler="hung") == 0
    assert worker.memory() < idle + 100  # the backlog itself is over 150 MiB in Python


def test_any_due_time_is_met_by_hopping(live):
    worker = live.worker().joined()
    delays = 0, 0.3, 1.7, 4.4, 8.5
    began = time.time()
    for item, delay in enumerate(delays):
        live.app.send("flaky", {"item": item}, delay=f"{delay}s")
    live.app.send("flaky", {"item": 99}, delay="365d")
    until(lambda: len(live.ledger.runs) == len(delays))
    assert all(live.ledger.runs[item][0].at >= began + d for item, d in enumerate(delays))
    assert all(event["attempt"] <= 1 for event in live.history())
    assert [live.writes(tier) for tier in live.topics.tiers] == [2, 3, 1, 0, 0, 1]
    until(lambda: [worker.metric("backlog", state=s) for s in ("waiting", "overdue")] == [1, 0])


def test_one_partitions_tasks_run_at_once_and_a_stop_lets_them_finish(live):
    live.given["partitions"] = 1
    gate = live.folder / "gate"
    live.send_all("gated", ({"item": item, "gate": str(gate)} for item in range(40)))
    first = live.worker()
    until(lambda: live.ledger.count() == 16)
    until(lambda: first.metric("backlog", state="overdue") == 40)
    first.send_signal(signal.SIGTERM)
    first.wait_for("stopping")
    gate.touch()
    assert first.wait() == 0 and live.ledger.count() == 16

    live.worker()
    until(live.settled)
    assert [live.ledger.numbers(item) for item in range(40)] == [[1]] * 40


def test_settled_records_are_trimmed_and_waiting_ones_are_not(live):
    live.send_all("flaky", ({"item": item, "failures": 1} for item in range(50)))
    live.app.send("flaky", {"item": 99}, delay="1h")
    live.worker()
    for topic in live.topics.inbox, live.topics.tiers[0]:
        until(lambda t=topic: sum(live.offsets(t, earliest=True).values()) == 50)
    assert len(live.records(live.topics.tiers[-1])) == 1


def test_timeouts_cancel_a_coroutine_and_outwait_a_thread(live):
    app, release, cancelled = live.app, threading.Event(), []

    @app.retry("coroutine", timeout="200ms", on=KeyError, rule="0s")
    async def coroutine():
        try:
            await asyncio.sleep(3600 if current_attempt().number == 1 else 0)
        except asyncio.CancelledError:
            cancelled.append(True)
            raise

    @app.retry("stuck", timeout="200ms", rule="0s")
    def stuck():
        if current_attempt().number == 1:
            release.wait()

    @app.retry("overrunning", timeout="2s", rule="0s")
    def overrunning():
        time.sleep(2.3)

    ids = coroutine.submit(), stuck.submit(), overrunning.submit()
    with app.worker():
        until(live.settled)
    release.set()
    outcomes = [[e["outcome"] for e in live.history(task) if e["outcome"]] for task in ids]
    assert outcomes == [["timed_out", "succeeded"], ["timed_out", "succeeded"], ["succeeded"]]
    assert cancelled == [True]


def test_a_background_worker_shares_the_services_event_loop(live):
    async def service():
        ran = asyncio.Event()

        @live.app.retry("h")
        async def handler():
            assert asyncio.get_running_loop() is loop
            ran.set()

        loop = asyncio.get_running_loop()
        async with live.app.worker():
            await handler.asubmit()
            await asyncio.wait_for(ran.wait(), 60)

    asyncio.run(service())
    assert live.history()[-1]["kind"] == "succeeded"


def test_once_runs_what_is_due_and_returns(live):
    live.send_all("flaky", ({"item": item, "failures": 1} for item in range(3000)), rule="0s")
    live.app.send("flaky", {"item": -1}, delay="1h")
    assert live.cli("worker", "tests.support.service:app", "--once").stdout.endswith(": 3000\n")
    assert live.cli("worker", "tests.support.service:app", "--once", "--sink").stdout.endswith(
        ": 3000\n"
    )
    assert live.statuses() == {"succeeded": 3000, "waiting": 1}

    ran = []
    live.app.retry("here")(lambda: ran.append(True)).submit()
    assert [live.app.run_due(), live.app.run_due(), ran] == [1, 0, [True]]


def test_a_worker_writes_the_history_that_a_caller_lost(live, monkeypatch):
    monkeypatch.setattr(live.app._runtime.sender.publisher, "publish_later", lambda *_: None)
    live.app.retry("flaky", suppress=True)(lambda item: 1 / 0)(1)
    live.worker()
    until(lambda: [event["outcome"] for event in live.history()] == ["failed", "succeeded"])


def test_the_largest_task_fits_every_topic(live):
    padding = os.urandom(449_900).hex()
    live.worker()
    live.app.send("flaky", {"item": 1, "failures": 3, "padding": padding})
    (dead,) = until(live.dead)
    assert padding in dead["arguments"] and dead["traceback"]
    live.cli("dlt", "replay", "--yes")
    until(lambda: live.ledger.numbers(1) == [1, 2, 3, 4])
