"""`worker --processes` and `--reload`, as real processes."""

import os
import signal
from urllib.error import HTTPError
from urllib.request import urlopen

import psutil

from kafka_retry.operate.status import status
from tests.support.waiting import until

EDITED = """
from kafka_retry import RetryApp
from tests.support.ledger import note_run

app = RetryApp()
app.retry("note")(lambda: note_run({}))
"""


def children(process):
    return [each for each in psutil.Process(process.pid).children() if is_running(each)]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_children_share_a_port_are_replaced_and_drain_together(live):
    def is_ready():
        try:
            return urlopen(ready_at).status == 200
        except HTTPError:
            return False

    def successes():
        return parent.metric("attempts_total", handler="flaky", outcome="succeeded")

    live.given |= {"tiers": "1s", "partitions": 1}
    parent = live.worker("--processes=2", "--sink")
    ready_at = parent.wait_for(r"metrics are at (\S+)/metrics")[1] + "/readyz"
    until(is_ready)
    assert "topics grow --partitions 4" in live.cli("status").stdout
    live.cli("topics", "grow", "--partitions=2")
    until(lambda: [worker["partitions"] for worker in status(live.app.settings).workers] == [3, 3])
    live.new_app().send("flaky", {"item": 0})
    live.send_all("flaky", ({"item": item} for item in range(1, 200)))
    until(lambda: successes() == 200 and live.settled())
    assert all(live.offsets(live.topics.inbox).values()) and not status(live.app.settings).advice

    (first := children(parent))[0].terminate()
    until(lambda: len(now := children(parent)) == 2 and first[0] not in now and is_ready())
    assert successes() == 200  # with those of the one that has gone

    live.app.send("gated", {"item": 1000, "gate": str(gate := live.folder / "gate")})
    until(lambda: live.ledger.numbers(1000))
    parent.terminate()
    until(lambda: len(children(parent)) == 1)
    gate.touch()
    assert parent.wait(60) == 0 and live.settled() and live.ledger.numbers(1000) == [1]


def test_a_child_whose_threads_all_hang_is_replaced_and_none_outlives_its_parent(live):
    live.given |= {"tiers": "1s,1h", "partitions": 1, "timeout": "1s", "drain": "0s"}
    live.app.send("hung", rule="1h")
    parent = live.worker("--processes=1", "--concurrency=1")
    first = until(lambda: children(parent))
    parent.wait_for("hung attempts have every slot of hung")
    (second,) = until(lambda: [each for each in children(parent) if each not in first])
    os.kill(parent.pid, signal.SIGKILL)
    until(lambda: not is_running(second))


def test_a_mistake_is_not_restarted_but_an_edit_is_reloaded(live):
    live.given |= {"tiers": "1s", "partitions": 1}
    assert "cannot import" in live.cli("worker", "no:app", "--processes=2", status=2).stderr
    (code := live.folder / "edited.py").write_text("def (")
    parent = live.worker("--reload", app="edited:app")
    parent.wait_for("could not start")
    for version in 1, 22:
        before = parent.log.count("code has changed")
        code.write_text(EDITED.format(version))
        until(lambda n=before: parent.log.count("code has changed") > n)
        until(lambda v=version: live.app.send("note") and live.ledger.numbers(v))
    parent.stop()
