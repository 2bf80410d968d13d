"""Operators' orders and what they are shown, on real Kafka."""

import time
from concurrent.futures import ThreadPoolExecutor

from kafka_retry.core.event import new_task
from kafka_retry.core.filters import Filter
from kafka_retry.operate import dead_letters, tasks
from kafka_retry.operate.status import status
from kafka_retry.web.views import troubles
from kafka_retry.wire.headers import HELD_BECAUSE, HELD_SINCE
from kafka_retry.wire.ids import new_id
from tests.support.clear import encode
from tests.support.waiting import until


def test_two_orders_to_run_now_make_one_attempt(live):
    live.send_all("flaky", ({"item": item} for item in range(20)), delay="1h")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: sum(tasks.run_now(live.app.settings, Filter("flaky"))), range(3)))
    live.cli("worker", "tests.support.service:app", "--once")
    assert {item: len(runs) for item, runs in live.ledger.runs.items()} == dict.fromkeys(
        range(20), 1
    )


def test_a_discard_does_not_abort_a_replay_and_each_letter_gets_one_of_them(live):
    failing = live.app.retry("h", key="n", rule="none", suppress=True)(lambda n: 1 / 0)
    for n in range(12):
        failing(n)
    replay = dead_letters.replay(live.app.settings, Filter(), rate=10)
    replayed = next(replay)
    discarded = sum(dead_letters.discard(live.app.settings, Filter(limit=3)))
    assert (replayed + sum(replay), discarded, live.dead()) == (9, 3, [])
    assert len(live.records(live.topics.replay)) == 9


def test_a_held_task_that_is_unsettled_in_two_places_counts_once(live):
    live.create_topics()
    task = encode(new_task(new_id(), "gone", "", "{}", time.time()))
    for tier in live.topics.tiers[:2]:
        live.produce(tier, task, headers={HELD_SINCE: b"1", HELD_BECAUSE: b"why"})
    live.app.cancel("another", 1)  # with a marker about, the records are read
    now = status(live.app.settings)
    assert now.held == [{"handler": "gone", "tasks": 1, "reason": "why"}]
    assert sum(tier.waiting + tier.overdue for tier in now.tiers) == 1


def test_counts_are_of_tasks_and_held_ones_are_a_problem(live):
    ids = live.send_all("flaky", ({"item": item} for item in range(10)), delay="1h")
    live.app.retry("dies", key="n", rule="none", suppress=True)(lambda n: 1 / 0)(1)
    live.app.cancel("dies", 1)
    live.app.cancel("flaky", 0)
    sum(tasks.run_now(live.app.settings, Filter(task_ids=frozenset(ids[1:4]))))
    live.app.send("gone")
    assert status(live.app.settings).dead_letters == 0
    live.worker("--sink")
    until(lambda: live.statuses() == {"waiting": 8, "succeeded": 3, "cancelled": 1})

    def seen():
        now = status(live.app.settings)
        return now.held and sum(tier.waiting + tier.overdue for tier in now.tiers) == 7 and now

    now, reason = until(seen), "no handler is named 'gone'"
    assert now.held == [{"handler": "gone", "tasks": 1, "reason": reason}]
    assert any(reason in text for _, text, _ in troubles(now, 0))
    (task,) = live.json("tasks", "list", "--status", "held")
    assert task["held_because"] == reason in live.cli("status").stdout


def test_a_mistyped_name_is_an_error_and_an_alias_is_not(live):
    old = live.new_app().retry("old-charge", key="n", rule="none", suppress=True)(lambda n: 1 / 0)
    old(1), old(2)
    live.app.retry("charge", key="n", aliases=["old-charge"])(lambda n: None)
    live.app.run_due()
    typo = live.namespace + "x"
    assert (
        f"did you mean {live.namespace}?"
        in live.cli("pause", "charge", "-n", typo, status=2).stderr
    )
    assert not any(name.startswith(typo) for name in live.admin.list_topics().topics)
    assert "did you mean charge?" in live.cli("pause", "chrage", status=2).stderr
    live.cli("tasks", "cancel", "--handler", "chrage", "--key", "1", status=2)
    assert len(live.json("dlt", "list", "--handler", "charge")) == 2
    assert live.json("tasks", "cancel", "--handler", "charge", "--key", "1") == [{"cancelled": 1}]
    live.sink()
    until(lambda: live.statuses() == {"dead": 1, "cancelled": 1})
    assert len(live.json("tasks", "list", "--handler", "charge")) == 2
    assert "did you mean" in live.cli("tasks", "list", "-n", typo, status=2).stderr
