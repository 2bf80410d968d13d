"""One handler's backlog, and what it costs the others."""

import threading
import time

from benchmarks import measure
from benchmarks.contenders import Ours
from benchmarks.stamps import PAYLOAD, Load
from kafka_retry.core.event import new_task
from kafka_retry.operate import config
from kafka_retry.wire.ids import new_id
from tests.support.databases import PostgreSQL
from tests.support.waiting import until


def _task_writes(live):
    return sum(map(live.writes, (live.topics.inbox, *live.topics.tiers)))


def busy_threads(kafka):
    """12,000 tasks of 20 ms on 16 threads, beside an idle handler."""
    tasks, sleep = 12_000, 0.02
    for name, overdue, options in (
        ("fresh", 0, {}),
        ("an hour overdue", 3600, {}),
        ("in one lane", 0, {"lane": "lane"}),
    ):
        with Ours(kafka, Load(1, others=1)) as ours:
            app, runs = ours.live.new_app(), []
            app.retry("idle")(lambda: None)

            @app.retry("slow", **options)
            def slow(item: int, lane: str = "", runs=runs) -> None:
                began = time.time()
                time.sleep(sleep)
                runs.append((began, time.time(), item))

            due_at = time.time() - overdue
            app._runtime.sender.send(
                [new_task(new_id(), "slow", "", f'{{"item":{n}}}', due_at) for n in range(tasks)]
            )
            with app.worker():
                until(lambda runs=runs: len(runs) == tasks, 120)
            busy = sum(end - began for began, end, _ in runs) / 16 / (runs[-1][1] - runs[0][0])
            places = [abs(item - place) for place, (*_, item) in enumerate(sorted(runs))]
            yield (
                name,
                {
                    "% busy": 100 * busy,
                    "extra writes a task": _task_writes(ours.live) / tasks - 1,
                    "places out of order, mean": sum(places) / tasks,
                },
            )


def _fill(handler, tasks, item):
    with handler.batch() as batch:
        for _ in range(tasks):
            batch.submit(item, PAYLOAD)


def rate_limited_neighbour(kafka):
    """One handler's lateness while 500,000 overdue tasks of another wait for its 100 a second."""
    with Ours(kafka, Load(3000, failures=1, delay=2, others=1)) as ours:
        config.set_values(ours.live.app.settings, "work-1", {"rate": "100/s"})
        measure.warm_up(ours)
        _fill(ours.others[0], 500_000, item := ours.load.tasks + 1)
        began, before = time.time(), ours.stamps.attempts(item)
        figures = measure.lateness(ours, 200)
        rate = (ours.stamps.attempts(item) - before) / (time.time() - began)
        yield Ours.name, figures | {"of the limited a second": rate}


def million_paused(kafka):
    with Ours(kafka, Load(1, others=1)) as ours:
        workers = measure.warm_up(ours)
        config.pause(ours.live.app.settings, "work-1")
        time.sleep(1)
        _fill(ours.others[0], 1_000_000, item := ours.load.tasks + 1)
        time.sleep(3)
        cpu = measure.cpu_percent(workers, 10)
        assert not ours.stamps.attempts(item)
        config.resume(ours.live.app.settings, "work-1")
        first = measure.seconds(lambda: until(lambda: ours.stamps.attempts(item)))
        rest = measure.seconds(lambda: until(ours.live.settled, 300))
        yield Ours.name, {"% CPU": cpu, "s to the first": first, "s to the last": first + rest}


def hanging_lanes(kafka):
    """Twenty tasks for each lane that hangs, and then one for each of the others."""
    for hanging, lanes in (20, 70), (500, 5000):
        with Ours(kafka, Load(1)) as ours:
            app, late, release = ours.live.new_app(), [], threading.Event()

            @app.retry("deliver", lane="endpoint", concurrency=4, breaker=True)
            def deliver(endpoint: int, sent_at: float, late=late, release=release) -> None:
                late.append(time.time() - sent_at) if sent_at else release.wait()

            with app.worker():
                deliver.submit(-1, time.time())
                until(late.copy), late.clear()
                with deliver.batch() as batch:
                    for n in range(20 * hanging):
                        batch.submit(n % hanging, 0)
                for endpoint in range(hanging, lanes):
                    deliver.submit(endpoint, time.time())
                until(lambda late=late, count=lanes - hanging: len(late) == count)
                release.set()
            yield (
                f"{hanging} of {lanes}",
                {"others' p99 ms": 1000 * sorted(late)[len(late) * 99 // 100]},
            )


def unique_tasks(kafka):
    tasks = 20_000
    with PostgreSQL() as server, Ours(kafka, Load(1), database_url=server.new_database()) as ours:
        starts = []
        function = ours.live.app.retry("h", key="item", unique=True)(
            lambda item, payload: starts.append(time.time())
        )
        with function.batch() as batch:
            for item in range(tasks):
                batch.submit(item, PAYLOAD)
        assert ours.live.app.run_due() == tasks
        yield "PostgreSQL", {"tasks/s": tasks / (starts[-1] - starts[0])}


WORKLOADS = [busy_threads, rate_limited_neighbour, million_paused, hanging_lanes, unique_tasks]
