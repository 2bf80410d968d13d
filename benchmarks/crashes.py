"""What a worker's death costs."""

import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support.deployment import Deployment
from tests.support.waiting import until

_TASKS = 10_000


@contextmanager
def _storm(kafka, *workers):
    """Each task fails three times. It is a third of the way through when this yields."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Deployment(kafka, f"b{uuid.uuid4().hex[:10]}", Path(folder), quiet=True) as live,
    ):
        del live.given["tiers"], live.given["partitions"]  # the product's defaults
        live.given["rule"] = "1s,1s,1s"
        started = [live.worker(*options).joined() for options in workers]
        live.cli("pause", "flaky")
        live.send_all("flaky", ({"item": item, "failures": 3} for item in range(_TASKS)))
        live.cli("resume", "flaky")
        until(lambda: live.ledger.path.stat().st_size > 130 * _TASKS)
        yield live, started[0]


def _repeats(live):
    until(live.settled)
    return live.ledger.count() - 4 * _TASKS


def kill_in_a_storm(kafka):
    with _storm(kafka, [], []) as (live, worker):
        worker.kill()
        yield "one of two workers", {"repeats": _repeats(live)}
    with _storm(kafka, ["--processes=1"]) as (live, parent):
        (child,) = psutil.Process(parent.pid).children()
        child.kill()
        killed_at = time.time()
        until(lambda: parent.log.count("working on") > 1)
        repeats = _repeats(live)
        first = next(run for run in live.ledger.since(killed_at) if run.pid != child.pid)
        yield (
            "a supervised child",
            {"repeats": repeats, "s to run again": first.real_at - killed_at},
        )


WORKLOADS = [kill_in_a_storm]
