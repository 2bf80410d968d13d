"""How much a crash repeats, and what deleted commits and wrong clocks cost."""

import sys

import pytest

from tests.support.waiting import until

QUICK_TAKEOVER = {"consumer__session_timeout_ms": 6000}


def repeats(live):
    return sum(len(runs) - len({run.number for run in runs}) for runs in live.ledger.runs.values())


@pytest.mark.parametrize("workers", [1, 2])
def test_a_kill_in_a_storm_repeats_few_attempts(live, workers):
    live.given |= {"tiers": "1s", "rule": "1s,1s,1s"}
    started = [
        live.worker(app="tests.support.patient:app", **QUICK_TAKEOVER) for _ in range(workers)
    ]
    until(lambda: all(f"working on {6 // workers} partitions" in each.log for each in started))
    live.cli("pause", "flaky")
    live.send_all("flaky", ({"item": item, "failures": 3} for item in range(10_000)))
    live.cli("resume", "flaky")
    until(lambda: live.ledger.path.stat().st_size > 500_000)
    started[0].kill()
    assert live.ledger.count() < 30_000
    if workers == 1:
        live.worker()
    until(live.settled)
    assert live.ledger.count() - repeats(live) == 40_000
    assert repeats(live) < 500


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_deleted_commits_repeat_nothing_that_finished_behind_a_backlog(live, how):
    live.given |= {"tiers": "1s", "partitions": 1, "drain": "0s"}
    group = live.app.settings.group("workers")
    live.send_all("hung", ({} for _ in range(2000)))
    live.send_all("flaky", ({"item": item} for item in range(3000)))
    worker = live.worker(**QUICK_TAKEOVER)
    until(lambda: live.ledger.count() == 3000)
    if how == "kill":
        until(lambda: any(b'"spare"' in each.key() for each in live.records(live.topics.control)))
    getattr(worker, how)()
    until(lambda: not live.admin.delete_consumer_groups([group])[group].exception())
    live.app.send("flaky", {"item": 3000})
    live.worker()
    until(lambda: live.ledger.numbers(3000))
    assert repeats(live) < (500 if how == "kill" else 1)


def test_a_copy_of_a_commit_skips_nothing_in_a_topic_that_was_made_anew(live):
    live.given |= {"tiers": "1s", "partitions": 1, "drain": "0s", "trim": False}
    live.send_all("flaky", ({"item": item} for item in range(50)))
    worker = live.worker()
    until(live.settled)
    worker.stop()
    assert any(b'"spare"' in each.key() for each in live.records(live.topics.control))
    live.admin.delete_topics([inbox := live.topics.inbox])[inbox].result()
    until(lambda: inbox not in live.admin.list_topics().topics)
    del live.app
    live.send_all("flaky", ({"item": item} for item in range(50, 120)))
    live.worker()
    until(lambda: len(live.ledger.runs) == 120)


@pytest.mark.parametrize(("caller", "worker"), [(-60, 0), (0, 60)])
def test_a_retry_is_not_early_when_its_callers_clock_is_behind(live, caller, worker):
    live.given |= {"tiers": "1s", "partitions": 1, "rule": "2500ms"}
    live.worker(env={"CLOCK_ERROR": str(worker)}).joined()
    code = "from tests.support.service import *; flaky(1, failures=1)"
    live.spawn(sys.executable, "-c", code, env={"CLOCK_ERROR": str(caller)})
    first, second = until(lambda: len(runs := live.ledger.runs.get(1, ())) == 2 and runs)
    assert second.real_at >= first.real_at + 2.5
