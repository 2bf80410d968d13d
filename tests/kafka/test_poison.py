"""Handlers that kill, hang or hog their process."""

import pytest

from tests.support.waiting import until

QUICK_TAKEOVER = {"consumer__session_timeout_ms": 6000}


@pytest.mark.parametrize("how", ["segfault", "exit", "out of memory"])
def test_a_task_that_kills_its_process_is_found_and_its_neighbours_are_not(live, how):
    live.send_all("slow", ({"item": item, "seconds": 0.2} for item in range(30)))
    poison = live.app.send("poison", {"item": -1, "how": how})
    live.send_all("flaky", ({"item": item} for item in range(30, 300)))
    workers = [live.worker(**QUICK_TAKEOVER)]

    def supervised():
        if workers[-1].poll() is not None:
            workers.append(live.worker(**QUICK_TAKEOVER))
        return "is dead" in workers[-1].log and live.settled()

    until(supervised, 200)
    assert [(e["task_id"], "killed" in e["reason"]) for e in live.dead()] == [(poison, True)]
    assert len(workers) <= 7
    assert len({e["task_id"] for e in live.history() if e["kind"] == "succeeded"}) == 300


def test_cpu_bound_and_hung_handlers_cost_neither_membership_nor_progress(live):
    for _ in range(20):
        live.app.send("spin")
        live.app.send("hung")
    worker = live.worker(**QUICK_TAKEOVER, consumer__max_poll_interval_ms=15_000).joined()
    live.send_all("flaky", ({"item": item, "failures": 1} for item in range(100)), rule="16s")
    until(lambda: live.ledger.count() == 200, 120)
    assert worker.log.count("working on") == 1
