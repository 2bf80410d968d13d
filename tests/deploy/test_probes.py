import time

import pytest
import requests

from kafka_retry.embedded import EmbeddedKafka
from tests.support.deployment import Deployment
from tests.support.waiting import until

STUCK = """
import threading, time
from kafka_retry import RetryApp
from kafka_retry.worker.engine.engine import Engine

app = RetryApp(concurrency=2, stuck_after="2s")
app.retry("hang", timeout="100ms")(lambda: threading.Event().wait())
app.retry("wedge")(lambda: setattr(Engine, "fire", lambda *_: threading.Event().wait()))

@app.retry("block")
async def block():
    time.sleep(3600)
"""


def probe(worker, path):
    return requests.get(worker.wait_for(r"metrics are at (\S+)/metrics")[1] + path)


@pytest.mark.parametrize(
    ("handler", "why"),
    [
        ("hang", "every slot of hang"),
        ("wedge", "loop is stuck"),
        ("block", "blocking the event loop"),
    ],
)
def test_liveness_fails_when_only_a_restart_can_help(live, handler, why):
    (live.folder / "stuck.py").write_text(STUCK)
    worker = live.worker(app="stuck:app").joined()
    until(lambda: probe(worker, "/healthz"))
    for _ in range(2):
        live.app.send(handler)
    until(lambda: (reply := probe(worker, "/healthz")).status_code == 503 and why in reply.text)


def test_a_spare_worker_is_ready_and_an_outage_fails_no_probe(tmp_path):
    with (
        EmbeddedKafka() as kafka,
        Deployment(kafka, "p", tmp_path, partitions=1, tiers="1s") as live,
    ):
        quick = {"stuck_after": "15s", "consumer__session_timeout_ms": 6000}
        workers = [live.worker(**quick) for _ in range(5)]  # for four partitions
        until(lambda: all(probe(worker, "/readyz") for worker in workers))
        until(lambda: any("working on 0 partitions" in worker.log for worker in workers))
        kafka.nodes[0].kill()
        killed_at = time.monotonic()

        def healthy_throughout():
            assert all(
                probe(worker, path) for worker in workers for path in ("/healthz", "/readyz")
            )
            return time.monotonic() > killed_at + 20  # longer than it may be stuck for

        until(healthy_throughout, 120)
