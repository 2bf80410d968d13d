"""Live settings, pauses, markers, lanes, status and doctor, on real Kafka."""

import threading
import time

from kafka_retry.core.control import CANCEL, CANCEL_TASK, MARKERS, SUPERSEDE
from kafka_retry.core.filters import Filter
from kafka_retry.embedded.broker import free_port
from kafka_retry.kafka.cluster import connect
from kafka_retry.operate import config, tasks
from kafka_retry.operate.status import status
from kafka_retry.worker.maintenance import prune
from tests.support.waiting import until


def test_workers_and_callers_follow_live_settings_which_survive_a_restart(live):
    caller = live.app.retry("flaky", rule="1h", suppress=True)(lambda item, failures: 1 / 0)
    caller(0, 9)
    worker = live.worker(rule="1h").joined()
    live.cli("config", "set", "--handler", "flaky", "rule=0s", "attempts=4")
    until(lambda: live.app._runtime.handlers["flaky"].in_force.policy.rule.retries == 3)
    caller(1, 9)
    until(lambda: live.ledger.numbers(1) == [2, 3, 4])
    worker.stop()
    live.cli("config", "set", "attempts=0", "rule=5s", status=2)
    live.cli("config", "unset", "--handler", "flaky", "attempts")
    live.worker(rule="1h")
    live.app.send("flaky", {"item": 2, "failures": 9})
    until(lambda: len(live.dead()) == 2)
    assert live.ledger.numbers(2) == [1, 2]

    assert [(row["setting"], row["value"]) for row in live.json("config", "show")] == [
        ("rule", "0s")
    ]
    log = live.json("config", "log")
    assert [row["what"] for row in log] == ["unset attempts", "set rule=0s, attempts=4"]
    assert all("@" in row["by"] for row in log)


def test_concurrency_of_one_is_serial(live):
    live.create_topics()
    config.set_values(live.app.settings, "slow", {"concurrency": "1"})
    live.send_all("slow", ({"item": item, "seconds": 0.1} for item in range(10)))
    live.worker()
    until(lambda: live.ledger.count() == 10)
    starts = sorted(runs[0].at for runs in live.ledger.runs.values())
    assert starts[-1] - starts[0] >= 0.9


def test_a_rate_limit_is_for_the_whole_group(live):
    live.worker().joined()
    live.worker().joined()
    live.cli("config", "set", "--handler", "flaky", "rate=50/s")
    live.send_all("flaky", ({"item": item} for item in range(300)), delay="2s")
    until(lambda: live.ledger.count() == 300, 120)
    runs = [runs[0] for runs in live.ledger.runs.values()]
    starts = sorted(run.at for run in runs)
    assert len({run.pid for run in runs}) == 2
    assert all(later - earlier > 1.8 for earlier, later in zip(starts, starts[100:], strict=False))


def test_pause_and_resume_as_status_shows_them(live):
    live.send_all("flaky", ({"item": item} for item in range(20)))
    live.app.send("slow", {"item": 99, "seconds": 0}, delay="1h")
    live.cli("pause", "flaky")
    (before,) = live.json("status")
    tiers = {tier["topic"]: tier for tier in before["tiers"]}
    assert (tiers[live.topics.inbox]["overdue"], tiers[live.topics.tiers[-1]]["waiting"]) == (20, 1)
    assert tiers[live.topics.inbox]["oldest_overdue"] > 0
    assert (before["workers"], before["sink_lag"], before["overrides"][0]["setting"]) == (
        [],
        21,
        "paused",
    )

    worker = live.worker()
    until(lambda: worker.metric("backlog", topic=live.topics.inbox, state="waiting") == 20)
    until(lambda: not any(tier.overdue for tier in status(live.app.settings).tiers))
    assert live.ledger.count() == 0 and str(worker.pid) in live.cli("status").stdout
    live.cli("resume", "flaky", "--lane", "typo", status=2)
    live.cli("resume", "flaky")
    until(lambda: live.ledger.count() == 20)


def test_an_open_breaker_shows_in_status_and_closes_again(live):
    up = threading.Event()

    @live.app.retry("h", breaker=True, rule="0s,0s,0s,0s", concurrency=1)
    def function():
        if not up.is_set():
            raise ConnectionError

    with function.batch() as batch:
        for _ in range(60):
            batch.submit()
    with live.app.worker():
        (report,) = until(lambda: status(live.app.settings).open_breakers)
        up.set()
        until(lambda: sum(event["kind"] == "succeeded" for event in live.history()) == 60, 120)
        until(lambda: not status(live.app.settings).open_breakers)
    assert report["handler"] == "h" and live.dead() == []


def test_five_hanging_endpoints_of_five_thousand_delay_no_other(live):
    release, delivered = threading.Event(), set()

    @live.app.retry("webhook", lane="endpoint")
    def webhook(endpoint: int):
        if endpoint < 5:
            release.wait()
        delivered.add(endpoint)

    with webhook.batch() as batch:
        for endpoint in [*list(range(5)) * 2000, *range(5, 5000)]:
            batch.submit(endpoint)
    of_other_tests = threading.active_count()
    with live.app.worker():
        until(lambda: len(delivered) == 4995)
        assert threading.active_count() - of_other_tests < 1000  # not one for each lane
        release.set()


def test_cancel_by_id_key_and_filter(live):
    ids = live.send_all("flaky", ({"item": item} for item in range(6)), delay="15s")
    dead = live.app.send("flaky", {"item": 6, "failures": 1}, key=6, rule="none")
    live.worker("--sink")
    until(live.dead)
    live.app.cancel("flaky", 0)
    settings = live.app.settings
    assert sum(tasks.cancel(settings, Filter(key="1"))) == 1
    assert sum(tasks.cancel(settings, Filter("flaky", "2"))) == 1
    assert live.json("tasks", "cancel", ids[3], dead) == [{"cancelled": 2}]
    until(lambda: live.statuses() == {"cancelled": 5, "succeeded": 2})
    assert sorted(live.ledger.runs) == [4, 5, 6]
    assert live.json("dlt", "replay", "--yes") == [{"replayed": 0}]


def test_a_task_run_now_does_not_run_again_and_spent_markers_are_pruned(live, monkeypatch):
    soon = live.app.send("flaky", {"item": 1}, delay="12s")
    live.app.send("flaky", {"item": 2, "failures": 1}, key="dead", rule="none")
    live.worker()
    assert live.json("tasks", "run-now", soon) == [{"due_now": 1}]
    until(live.dead)
    live.app.cancel("flaky", "dead")
    until(live.settled)
    assert live.ledger.numbers(1) == [1]

    waiting = live.app.send("flaky", {"item": 3}, delay="1h")
    live.cli("tasks", "cancel", waiting)
    settings = live.app.settings

    def markers():
        return {kind for kind in MARKERS if config.current(settings).all(kind)}

    assert markers() == {SUPERSEDE, CANCEL, CANCEL_TASK}
    monkeypatch.setattr(prune, "MARKER_MARGIN", 0)
    with connect(settings) as cluster:
        prune.prune(cluster, [], time.time())
    assert markers() == {CANCEL_TASK}  # its task is still in its tier
    assert live.dead() == []  # though the marker that hid it is gone


def test_history_is_searched_and_pruned_but_never_of_open_or_dead_tasks(live, database_url):
    live.given["database_url"] = database_url
    live.send_all(
        "flaky", ({"item": item, "failures": item % 2} for item in range(10)), rule="none"
    )
    live.app.send("flaky", {"item": 10}, delay="1h")
    worker = live.worker("--sink")
    until(lambda: live.statuses() == {"succeeded": 5, "dead": 5, "waiting": 1})
    search = "tasks", "list", "--handler", "flaky", "--error", "connection", "--since", "1h"
    assert [task["status"] for task in live.json(*search)] == ["dead"] * 5
    worker.stop()
    live.sink(history_retention="1s")
    until(lambda: live.statuses() == {"dead": 5, "waiting": 1})
    assert live.query("SELECT count(*) FROM kafka_retry_attempts") == [(5,)]


def test_doctor_names_each_fault_with_its_fix(live):
    live.worker("--sink").wait_for("the database is ready")
    until(lambda: live.topics.control in live.admin.list_topics().topics)
    checks = ["connection", "topics", "permissions", "clock", "database"]
    assert [(f["check"], f["level"]) for f in live.json("doctor")] == [(c, "ok") for c in checks]

    live.alter(live.topics.inbox, "retention.ms", 1000)
    found = live.json("doctor", status=1, database_url=f"sqlite:///{live.folder}/new.db")
    fixes = {f["check"]: f["fix"] for f in found if f["level"] != "ok"}
    assert "retention.ms" in fixes["topics"] and "kafka-retry sink" in fixes["database"]
    unreachable = live.cli("doctor", status=1, bootstrap_servers=f"127.0.0.1:{free_port()}")
    assert "Connection refused" in unreachable.stdout

    script = "from tests.support.service import *; from kafka_retry.cli import main; main()"
    skewed = live.spawn(
        live.processes[0].args[0], "-c", script, "doctor", env={"CLOCK_ERROR": "60"}
    )
    assert skewed.wait_for(r"(59|60)\.\d+ s ahead of the broker's\s+run NTP")
