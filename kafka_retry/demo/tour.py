"""The demo: the example service, a worker and a sink, on the embedded broker and SQLite."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path

from rich.console import Console

from kafka_retry.app import runtime_of
from kafka_retry.core.errors import Unavailable, task_of
from kafka_retry.core.event import DEAD, SUCCEEDED
from kafka_retry.core.filters import Filter
from kafka_retry.db import database, queries
from kafka_retry.embedded import EmbeddedKafka
from kafka_retry.embedded.broker import free_port
from kafka_retry.kafka import clients, topics
from kafka_retry.kafka.cluster import connect
from kafka_retry.settings import Settings
from kafka_retry.wire.records import Write

_PATIENCE = 45.0
_CHANGES = b"created", b"paid", b"cancelled"
_COMMAND = sys.executable, "-m", "kafka_retry"

console = Console(highlight=False, soft_wrap=True)


def run(stay: bool) -> None:
    console.print("[bold]Starting a real Apache Kafka broker")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), EmbeddedKafka() as kafka:
        for name in [name for name in os.environ if name.startswith("KAFKA_RETRY_")]:
            del os.environ[name]  # the demo must never reach the user's own cluster
        os.environ["KAFKA_RETRY_BOOTSTRAP_SERVERS"] = kafka.bootstrap_servers
        os.environ["KAFKA_RETRY_NAMESPACE"] = "shop"
        os.environ["KAFKA_RETRY_PUBLISH_TIMEOUT"] = "30s"  # the first call makes the topics
        os.environ["DEMO_REPAIRED"] = str(Path(folder, "repaired"))
        with _dashboard() as url:
            _tour()
            if url and stay:
                console.input(f"\nThe dashboard is at {url}; press Enter to stop. ")
    console.print("\n[bold green]Done:[/] no call blocked, and none was forgotten.")


def _tour() -> None:
    from kafka_retry.demo.service import app, charge

    watcher = _Watcher(app.settings)
    with clients.admin(app.settings) as admin:
        topics.create_missing(admin, app.settings, plans=[topics.TopicPlan("orders", 1, {})])
    with _running("worker", "kafka_retry.demo.service:app", "--sink", "--log-level", "error"):
        console.rule("Five orders are charged, with the rule 1s,2s,5s", align="left")
        tasks = {}
        for order in range(1001, 1006):
            try:
                console.print(f"order {order}: [green]{charge(order, Decimal('9.90'))}")
            except ConnectionError as error:
                tasks[order] = task_of(error) or ""
                console.print(f"order {order}: [yellow]{error}[/], stored as task {tasks[order]}")

        console.rule("The worker retries them, tier by tier", align="left")
        ends = {1002: SUCCEEDED, 1003: SUCCEEDED, 1004: DEAD, 1005: DEAD}
        watcher.follow({tasks[order]: status for order, status in ends.items()})
        _show("dlt", "list")

        console.rule("The gateway is repaired, and order 1004 is replayed", align="left")
        Path(os.environ["DEMO_REPAIRED"]).touch()
        _show("dlt", "replay", "--task-id", tasks[1004])
        watcher.follow({tasks[1004]: SUCCEEDED})

        console.rule("The database has every task and attempt", align="left")
        _show("tasks", "list")
        _show("tasks", "show", tasks[1004])

        console.rule("A topic is consumed: one key waits its turn, and others pass", align="left")
        _produce_orders(app.settings)
        watcher.wait_for("apply-order", len(_CHANGES))
    runtime_of(app).sender.close()


def _produce_orders(settings: Settings) -> None:
    with connect(settings) as cluster:
        cluster.publish(
            Write("orders", change, order) for change in _CHANGES for order in (b"2001", b"2002")
        )


@contextmanager
def _dashboard() -> Iterator[str | None]:
    if not all(map(find_spec, ("jinja2", "starlette", "uvicorn"))):
        console.print("With the `serve` extra installed, this would also show the dashboard.")
        yield None
        return
    with _running("serve", "--port", str(port := free_port()), "--log-level", "error"):
        console.print(f"Watch it on the dashboard, at {(url := f'http://127.0.0.1:{port}')}")
        console.print("(`kafka-retry demo --stay` keeps that open at the end)")
        yield url


class _Watcher:
    """Prints attempts as they reach the database."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._engine = database.connect(settings.database_url)
        self._seen: set[str] = set()
        database.migrate(self._engine)

    def follow(self, expected: dict[str, str]) -> None:
        self._until(lambda: {task_id: self._look(task_id) for task_id in expected} == expected)

    def wait_for(self, handler: str, successes: int) -> None:
        def count() -> int:
            with database.transaction(self._engine) as connection:
                namespace = self._settings.namespace
                return len(queries.list_tasks(connection, namespace, Filter(handler), SUCCEEDED))

        self._until(lambda: count() == successes)

    def _until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            if time.monotonic() > deadline:
                raise Unavailable("the demo's tasks did not finish in time")
            time.sleep(0.1)

    def _look(self, task_id: str) -> str | None:
        with database.transaction(self._engine) as connection:
            task = queries.find_task(connection, self._settings.namespace, task_id)
        if not task:
            return None
        for row in task["history"]:
            if row["number"] and row["event_id"] not in self._seen:
                self._seen.add(row["event_id"])
                console.print(f"order {task['key']}: attempt {row['number']} {self._fate(row)}")
        return str(task["status"])

    def _fate(self, row: queries.Record) -> str:
        if row["outcome"] == SUCCEEDED:
            return f"[green]succeeded[/], {row['lateness'] * 1000:.0f} ms after it was due"
        if not row["next_due_at"]:
            return f"failed, [red]dead letter[/]: {row['reason']}"
        wait = (row["next_due_at"] - row["started_at"]).total_seconds() - row["duration"]
        return f"failed, [yellow]waits in {self._settings.topics.for_wait(wait)}"


@contextmanager
def _running(*arguments: str) -> Iterator[None]:
    console.print(f"[cyan]$ kafka-retry {' '.join(arguments)} &")
    with subprocess.Popen([*_COMMAND, *arguments]) as process:
        try:
            yield
        finally:
            process.terminate()


def _show(*arguments: str) -> None:
    console.print(f"\n[cyan]$ kafka-retry {' '.join(arguments)}")
    subprocess.run([*_COMMAND, *arguments], check=True)
