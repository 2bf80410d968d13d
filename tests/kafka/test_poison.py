"""Handlers that kill, hang or hog their process."""

import psutil
import pytest

from tests.support.waiting import until


@pytest.mark.parametrize("how", ["segfault", "exit", "out of memory"])
def test_a_task_that_kills_its_process_is_found_and_its_neighbours_are_not(live, how):
    """No session ends in time, so each child must have its predecessor's partitions at once."""
    live.given["tiers"] = "1s"
    live.send_all("slow", ({"item": item, "seconds": 0.2} for item in range(30)))
    poison = live.app.send("poison", {"item": -1, "how": how})
    live.send_all("flaky", ({"item": item} for item in range(30, 300)))
    parent = live.worker("--processes=1", consumer__session_timeout_ms=240_000)
    until(lambda: "is dead" in parent.log and live.settled(), 200)
    assert [(e["task_id"], "killed" in e["reason"]) for e in live.dead()] == [(poison, True)]
    assert parent.log.count("starting another") <= 6
    assert len({e["task_id"] for e in live.history() if e["kind"] == "succeeded"}) == 300
    parent.stop()
    group = live.app.settings.group("workers")
    assert not live.admin.describe_consumer_groups([group])[group].result().members


def test_cpu_bound_and_hung_handlers_cost_neither_membership_nor_progress(live):
    for _ in range(20):
        live.app.send("spin")
        live.app.send("hung")
    worker = live.worker(
        consumer__session_timeout_ms=6000, consumer__max_poll_interval_ms=15_000
    ).joined()
    live.send_all("flaky", ({"item": item, "failures": 1} for item in range(100)), rule="16s")
    until(lambda: live.ledger.count() == 200, 120)
    assert worker.log.count("working on") == 1


def test_hung_suspects_of_other_deaths_stop_no_other_handler(live):
    def running():
        return sum(len(runs) for item, runs in live.ledger.runs.items() if item < 0)

    live.given |= {"tiers": "1s", "partitions": 1, "timeout": "1d", "concurrency": 2}
    never = str(live.folder / "never")
    live.send_all("gated", ({"item": -item, "gate": never} for item in range(1, 5)))
    parent = live.worker("--processes=1")
    for life in range(5):
        live.app.send("flaky", {"item": life})
        until(lambda n=life: live.ledger.numbers(n), 10)
        until(lambda n=life: running() > n)
        psutil.Process(parent.pid).children()[0].kill()
        until(lambda n=life: parent.log.count("working on") > n + 1)
