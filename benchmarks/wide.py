"""The product alone, at the edges: sizes, handlers, partitions, databases and a long history."""

import asyncio
import os
import tempfile
import time
from urllib.request import urlopen

from benchmarks import measure
from benchmarks.contenders import Ours
from benchmarks.stamps import Load
from benchmarks.workloads import sink_throughput, timed_command
from kafka_retry import RetryApp
from kafka_retry.db import database
from kafka_retry.testing import RetryHarness
from tests.support.databases import MariaDB, PostgreSQL


def argument_sizes(kafka):
    for size, tasks in (100, 50_000), (500_000, 300):
        payload = os.urandom(size // 2).hex()
        with Ours(kafka, Load(tasks)) as ours:
            ours.payload = payload
            figures = {"attempts/s": measure.throughput(ours)}
        with Ours(kafka, Load(1)) as ours:
            yield f"{size:,} bytes", figures | _call_rates(ours.live.app, payload)


def _call_rates(app, payload):
    @app.retry("quiet", suppress=True)
    def quiet(payload: str, fail: bool) -> None:
        if fail:
            raise ConnectionError

    with asyncio.Runner() as runner:
        actions = {
            "success /s": lambda _: quiet(payload, False),
            "failure /s": lambda _: quiet(payload, True),
            "submit /s": lambda _: quiet.submit(payload, False),
            "asubmit /s": lambda _: runner.run(quiet.asubmit(payload, False)),
            "send /s": lambda _: app.send("quiet", {"payload": payload, "fail": False}),
        }
        return {name: measure.rate(action, duration=0.7) for name, action in actions.items()}


def shapes(kafka):
    for handlers, partitions in (1, 1), (1, 64), (500, 6):
        with Ours(kafka, Load(50_000, 2, handlers=handlers), partitions=partitions) as ours:
            name = f"{handlers} handlers, {partitions} partitions"
            yield name, {"attempts/s": measure.throughput(ours)}


def databases(kafka):
    with tempfile.TemporaryDirectory() as folder:
        yield "SQLite", {"attempts/s": sink_throughput(kafka, f"sqlite:///{folder}/h.db", 20_000)}
    for kind in PostgreSQL, MariaDB:
        with kind() as server:
            yield (
                kind.__name__,
                {"attempts/s": sink_throughput(kafka, server.new_database(), 20_000)},
            )


def fill_history(live, tasks):
    """Rows made by PostgreSQL itself: `tasks` tasks, each with four attempts."""
    database.migrate(live.database)
    task_id = "(lpad(to_hex(n), 8, '0') || '-0000-7000-8000-000000000000')"
    moment = f"now() - ({tasks} - n) * interval '0.5 s'"
    statements = (
        f"""INSERT INTO kafka_retry_tasks (namespace, task_id, handler, key, arguments, status,
            attempts, generation, error_type, error_message, created_at, updated_at, version)
        SELECT '{live.namespace}', {task_id}, 'work-' || mod(n, 20), n, '{{}}',
            CASE WHEN mod(n, 101) = 0 THEN 'dead' ELSE 'succeeded' END, 4, 0, 'ConnectionError',
            'down ' || mod(n, 1000), {moment}, {moment}, 1 FROM generate_series(1, {tasks}) n""",
        f"""INSERT INTO kafka_retry_attempt_rows (namespace, task_id, event_id, number, generation,
            outcome, started_at, duration, lateness)
        SELECT '{live.namespace}', {task_id}, k, k, 0, 'failed', {moment}, 0.1, 0.001
        FROM generate_series(1, {tasks}) n, generate_series(1, 4) k ORDER BY n""",
        f"""INSERT INTO kafka_retry_stats
        SELECT '{live.namespace}', span, floor(extract(epoch FROM now()) / span - back) * span,
            'work-' || h, k, outcome, 0, 6
        FROM unnest(ARRAY[60, 3600]) span, generate_series(0, 59) back, generate_series(0, 19) h,
            generate_series(1, 4) k, unnest(ARRAY['failed', 'succeeded']) outcome""",
        "VACUUM ANALYZE",
    )
    with database.transaction(
        live.database.execution_options(isolation_level="AUTOCOMMIT")
    ) as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


_PAGES = (
    "/",
    "/?range=24h",
    "/tasks",
    "/tasks?key=777",
    "/tasks?handler=nobody",
    "/tasks?error=nowhere",
    "/tasks?status=dead&since=2d",
    "/tasks/00000309-0000-7000-8000-000000000000",
    "/dead",
    "/handlers",
)


def commands(kafka):
    """With 5 million attempts in PostgreSQL."""
    with PostgreSQL() as server, Ours(kafka, Load(1), database_url=server.new_database()) as ours:
        fill_history(ours.live, 1_250_000)
        for command in (
            "tasks list",
            "tasks list --key 777",
            "tasks list --handler nobody",
            "tasks list --error nowhere",
            "tasks show 00000309-0000-7000-8000-000000000000",
            "topics print",
            "topics create",
            "topics check",
            "status",
            "doctor",
            "config show",
            "pause work-0",
            "tasks cancel --key 1 --yes",
            "dlt list",
            "dlt replay --yes",
        ):
            yield command[:30], {"s": timed_command(ours.live, *command.split())}
        url = ours.spawn(*ours.live.command, "serve", "--port=0").wait_for(r"serving at (\S+)")[1]
        urlopen(f"{url}/tasks").close()  # which connects
        for path in _PAGES:
            times = [measure.seconds(lambda p=path: urlopen(url + p).read()) for _ in range(3)]
            yield f"GET {path[:26]}", {"ms, worst of 3": 1000 * max(times)}


def harness(_):
    app = RetryApp("harness")
    failing = app.retry("failing", rule="10s,50s,4m,25m,30m")(lambda: 1 / 0)
    with RetryHarness(app) as helper:
        failing.submit()
        began = time.perf_counter()
        helper.advance("1h")
        yield "an hour of retries", {"ms": 1000 * (time.perf_counter() - began)}


WORKLOADS = [argument_sizes, shapes, databases, commands, harness]
