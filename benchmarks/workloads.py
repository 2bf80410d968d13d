"""The side-by-side workloads. Each yields (contender, figures) pairs."""

import io
import subprocess
import sys
import time
import timeit
from contextlib import nullcontext, suppress
from functools import partial

import psutil
from confluent_kafka import Producer
from fastavro import parse_schema, schemaless_writer

from benchmarks import clients, measure
from benchmarks.contenders import Celery, Dramatiq, Ours, Spring, TunedSpring
from benchmarks.models import Order
from benchmarks.real import order_for
from benchmarks.stamps import PAYLOAD, Load
from kafka_retry import Provided, Sensitive
from kafka_retry.core.decide import bury
from kafka_retry.core.event import new_task
from kafka_retry.db import database
from kafka_retry.embedded.broker import free_port
from kafka_retry.keyring import new_key
from kafka_retry.wire import schemas
from kafka_retry.wire.ids import new_id
from tests.support.databases import PostgreSQL
from tests.support.deployment import COMMAND
from tests.support.waiting import until

MILLION = 1_000_000
_TABLE_SIZES = "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"


def _storm(kafka, delay, sizes):
    for kind, tasks in sizes.items():
        with kind(kafka, Load(tasks, failures=2, delay=delay)) as contender:
            yield kind.name, {"attempts/s": measure.throughput(contender)}


def storm_real(kafka):
    """Ten handlers, of which one storms while the others take 20 tasks a second each."""
    for kind, tasks in {Ours: 150_000, TunedSpring: 150_000, Dramatiq: 6000, Celery: 2500}.items():
        with kind(kafka, Load(tasks, failures=2, others=9, real=True)) as contender:
            yield kind.name, measure.storm_with_others(contender)


def storm_1s(kafka):
    yield from _storm(kafka, 1, {Ours: 200_000, TunedSpring: 200_000, Dramatiq: 6000, Celery: 2500})
    with Ours(kafka, Load(200_000, failures=2, others=1)) as ours:
        yield "with an idle second handler", {"attempts/s": measure.throughput(ours)}


def encryption(kafka):
    """Microseconds of a worker's CPU for an attempt in a storm, without keys and with them."""
    for app, real in ("toy", False), ("real app", True):
        for name, keys in ("clear", {}), ("encrypted", {"encryption_keys": new_key()}):
            with Ours(kafka, Load(30_000, failures=2, real=real), **keys) as ours:
                rate = measure.throughput(ours, processes=1)
                cpu = sum(psutil.Process(ours.live.processes[0].pid).cpu_times()[:2])
                yield f"{app}, {name}", {"attempts/s": rate, "µs of CPU": 1e6 * cpu / 90_000}


def default_spring(kafka):
    # Its last 500 tasks would take minutes, since each failure then waits out an empty fetch.
    with Spring(kafka, Load(20_000, failures=2)) as spring:
        yield Spring.name, {"attempts/s": measure.sustained(spring, 5)}


def storm_10s(kafka):
    """Sized so that each contender's first pass outlasts the delay, and it is never idle."""
    return _storm(kafka, 10, {Ours: 400_000, TunedSpring: 200_000, Dramatiq: 25_000})


def storm_with_sink(kafka):
    for name, real in ("toy", False), ("real app", True):
        with PostgreSQL() as server:
            url, tasks = server.new_database(), 60_000
            figures = {"attempts/s": sink_throughput(kafka, url, tasks, real)}
            with database.transaction(database.connect(url)) as connection:
                sizes = dict(connection.exec_driver_sql(_TABLE_SIZES).all())
            of_tasks = sizes.pop("kafka_retry_tasks")
            figures["bytes an attempt"] = sum(sizes.values()) / (3 * tasks)
            yield name, figures | {"bytes a task": of_tasks / tasks}


def sink_throughput(kafka, url, tasks, real=False):
    """Until the last row is in. The sink starts with the workers, on the whole backlog."""

    def last_row():
        until(lambda: sink.metric("sink_events_total") >= 4 * tasks, 600)
        at = time.time()
        assert ours.live.query("SELECT count(*) FROM kafka_retry_attempts")[0][0] >= 3 * tasks
        assert ours.live.statuses() == {"succeeded": tasks}
        return at

    def with_sink(*arguments):
        nonlocal sink
        sink = ours.live.sink()
        return start(*arguments)

    with Ours(kafka, Load(tasks, failures=2, real=real), database_url=url) as ours:
        sink, start, ours.start = None, ours.start, with_sink
        return measure.throughput(ours, then=last_row)


def slow_io(kafka):
    """One process and six partitions each."""
    for kind, tasks in {Ours: 15_000, TunedSpring: 480, Dramatiq: 10_000, Celery: 2500}.items():
        with kind(kafka, Load(tasks, sleep=0.05, threads=True)) as contender:
            yield kind.name, {"calls/s": measure.throughput(contender, processes=1)}
    with Ours(kafka, Load(60_000, sleep=0.05)) as ours:
        yield f"{Ours.name}, async", {"calls/s": measure.throughput(ours, processes=1)}


def _lateness(kafka, kinds, per_second, seconds, delay, **settings):
    for kind in kinds:
        load = Load(per_second * seconds, failures=1, delay=delay)
        with kind(kafka, load, **settings) as contender:
            measure.warm_up(contender)
            yield kind.name, measure.lateness(contender, per_second, wait=bool(delay))


def lateness_200(kafka):
    return _lateness(kafka, [Ours, TunedSpring, Dramatiq], 200, 10, delay=2)


def lateness_5000(kafka):
    for partitions in 6, 2:
        for _, figures in _lateness(kafka, [Ours], 5000, 10, delay=2, partitions=partitions):
            yield f"{partitions} partitions", figures


def lateness_200_random(kafka):
    return _lateness(kafka, [Ours], 200, 62, delay=0)


def lateness_5000_random(kafka):
    return _lateness(kafka, [Ours], 5000, 62, delay=0)


def million_waiting(kafka):
    with Ours(kafka, Load(2000, failures=1, delay=2)) as ours:
        workers = measure.warm_up(ours)
        idle = [worker.memory() for worker in workers]
        for delay in "5m", "15m", "1h", "6h":
            ours.bulk(range(MILLION // 4), delay=delay)
        cpu = measure.cpu_percent(workers, 10)
        grown = max(worker.memory() - before for worker, before in zip(workers, idle, strict=True))
        yield Ours.name, {"MiB over idle": grown, "% CPU": cpu} | measure.lateness(ours, 200)


def calls(kafka):
    def succeed(item: int, payload: str) -> None: ...

    def fail(item: int, payload: str) -> None:
        raise ConnectionError("down")

    def call(item):
        with suppress(ConnectionError):
            failing(item, PAYLOAD)

    def write(item):
        bare.produce(ours.live.topics.inbox, f"{item} {PAYLOAD}")
        bare.flush()

    def micros(function):
        return min(timeit.repeat(lambda: function(1, PAYLOAD), number=50_000, repeat=3)) * 20

    with Ours(kafka, Load(1)) as ours:
        app = ours.live.app
        failing = app.retry("fail", key="item")(fail)
        added = micros(app.retry("succeed", key="item")(succeed)) - micros(succeed)
        tuning = {"enable.idempotence": True, "linger.ms": 0, "socket.nagle.disable": True}
        bare = Producer({"bootstrap.servers": kafka.bootstrap_servers} | tuning)
        measure.rate(write)  # warms the broker up for both
        yield "A bare acknowledged write", {"1 thread /s": measure.rate(write)}
        yield (
            Ours.name,
            {
                "1 thread /s": measure.rate(call),
                "16 threads /s": measure.rate(call, 16),
                "batch /s": 100_000 / measure.seconds(lambda: ours.bulk(range(100_000))),
                "µs added to a success": added,
            },
        )
    for kind in Dramatiq, Celery:
        with kind(kafka, Load(1)) as peer:
            one, many = measure.rate(peer.submit), measure.rate(peer.submit, 16)
            batch = 5000 / measure.seconds(partial(peer.bulk, range(5000)))
            yield kind.name, {"1 thread /s": one, "16 threads /s": many, "batch /s": batch}


def calls_with_a_model(kafka):
    def succeed(order: Order) -> None: ...

    def micros(function, order=order_for(1)):  # noqa: B008
        return min(timeit.repeat(lambda: function(order), number=10_000, repeat=5)) * 100

    for kind, tasks in (Ours, 40_000), (Dramatiq, 5000), (Celery, 2500):
        with kind(kafka, Load(1, real=True)) as contender:
            contender.submit(0)
            figures = {"batch /s": tasks / measure.seconds(partial(contender.bulk, range(tasks)))}
            if kind is Ours:
                declared = contender.live.app.retry("succeed", key="order.id")(succeed)
                figures["µs added to a success"] = micros(declared) - micros(succeed)
            yield kind.name, figures


def features(kafka):
    """What each option adds: to a call that succeeds, and to a worker's attempts."""
    options = {
        "none": {},
        "retry_if": {"retry_if": bool},
        "local_rule and deadline": {"local_rule": "1ms", "deadline": "1h"},
        "lane and breaker": {"lane": "item", "breaker": True},
        "a provider": {},
        "a secret": {},
        "a listener and a hook": {},
        "write_ahead": {"write_ahead": True},
        "late_result": {"late_result": True},
        "unique": {"unique": True},
    }
    for name, chosen in options.items():

        def plain(item: int, payload: str) -> None: ...
        def provided(item: int, payload: str, made: list = Provided()) -> None: ...
        def secret(item: int, payload: Sensitive[str]) -> None: ...

        with Ours(kafka, Load(1), tiers="1s", encryption="off") as ours:
            app = ours.live.app
            app.provide(list, list)
            if "listener" in name:
                app.listen("attempt")(id)
                app.around()(nullcontext)
            function = {"a provider": provided, "a secret": secret}.get(name, plain)
            function = app.retry("h", key="item", **chosen)(function)
            tasks = 2000 if name == "late_result" else 10_000
            with function.batch() as batch:
                for item in range(tasks):
                    batch.submit(item, PAYLOAD)
            cpu = time.process_time()
            app.run_due()
            cpu = time.process_time() - cpu
            rate = measure.rate(lambda item, call=function: call(item, PAYLOAD), duration=0.4)
            yield name, {"µs a call": 1e6 / rate, "µs of CPU an attempt": 1e6 * cpu / tasks}


def relay(kafka):
    tasks = 50_000
    with PostgreSQL() as server, Ours(kafka, Load(1), outbox_url=server.new_database()) as ours:
        with ours.live.app._runtime.sender.fallback.engine().begin() as connection:
            ours.bulk(range(tasks), within=connection)
        process = ours.spawn(*COMMAND, "relay", "--metrics-port=0")
        process.wait_for("the outbox is ready")
        took = measure.seconds(lambda: until(lambda: process.metric("relayed_total") >= 2 * tasks))
        yield Ours.name, {"tasks/s": tasks / took}


def inbox_events(kafka):
    """A worker's attempts a second, on Python's own submits and on other producers' events."""
    with Ours(kafka, Load(60_000)) as ours:
        yield "Python's own", {"attempts/s": measure.throughput(ours)}

    def bulk(items):
        schema = parse_schema(schemas.load("failure"))
        prefix, values = schemas.prefix_of(schemas.load("failure")), []
        for item in items:
            arguments = f'{{"item":{item},"payload":"{PAYLOAD}"}}'
            record = {"task_id": str(item), "handler": "work-0", "arguments": arguments}
            schemaless_writer(body := io.BytesIO(), schema, record)
            values.append(prefix + body.getvalue())
        for number in range(6):
            ours.live.produce(ours.live.topics.inbox, *values[number::6], partition=number)

    with Ours(kafka, Load(60_000)) as ours:
        ours.bulk = bulk
        yield "Inbox events", {"attempts/s": measure.throughput(ours)}


def http_ingest(kafka):
    task = {"handler": "work-0", "arguments": {"item": 1, "payload": PAYLOAD}, "error": "down"}
    with Ours(kafka, Load(1)) as ours:
        url = ours.spawn(*COMMAND, "serve", "--port=0").wait_for(r"serving at (\S+)")[1]
        one, batch = (clients.aiohttp_rate(f"{url}/api/tasks", b) for b in (task, [task] * 1000))
        yield Ours.name, {"tasks/s one a request": one, "tasks/s in batches": 1000 * batch}


def http_dispatch(kafka):
    tasks, port = 15_000, free_port()
    with Ours(kafka, Load(1)) as ours:
        url, live = f"http://127.0.0.1:{port}", ours.live
        ours.spawn(sys.executable, "-m", "benchmarks.clients", str(port)).wait_for("Running on")
        yield "aiohttp alone", {"requests/s": clients.aiohttp_rate(url, {})}
        yield "httpx alone", {"requests/s": clients.httpx_rate(url, {})}
        ours.bulk(range(tasks))
        (live.folder / "kafka-retry.toml").write_text(f'[handlers.work-0]\nurl = "{url}"\n')
        worker = ours.spawn(*COMMAND, "worker", "--metrics-port=0").joined()
        done = partial(worker.metric, "attempts_total", outcome="succeeded")
        yield (
            Ours.name,
            {"requests/s": tasks / measure.seconds(lambda: until(lambda: done() >= tasks))},
        )


def fill_dead_letters(ours, letters):
    for start in range(0, letters, 5000):
        now = time.time()
        tasks = (
            new_task(new_id(), "work-0", str(n), f'{{"item":{n},"payload":"{PAYLOAD}"}}', now)
            for n in range(start, start + 5000)
        )
        ours.live.app._runtime.sender.send(
            [bury(task, "for the benchmark", new_id(), now) for task in tasks]
        )


def timed_command(live, *arguments):
    def run():
        options = {"env": live.environment(), "cwd": live.folder, "stdout": subprocess.DEVNULL}
        subprocess.run([*COMMAND, *arguments], check=True, **options)

    return measure.seconds(run)


def million_dead_letters(kafka):
    with Ours(kafka, Load(1)) as ours:
        fill_dead_letters(ours, MILLION)
        figures = {
            "summary s": timed_command(ours.live, "dlt", "summary"),
            "search s": timed_command(ours.live, "dlt", "list", "--error", "nowhere"),
            "list --json s": timed_command(ours.live, "dlt", "list", "--json"),
            "replay s": timed_command(ours.live, "dlt", "replay", "--yes"),
        }
        assert ours.live.writes(ours.live.topics.replay) >= MILLION
        yield Ours.name, figures


def start_up(kafka):
    with Ours(kafka, Load(1)) as ours:
        ours.submit(0)
        began = time.time()
        ours.start(1)
        measure.drain(ours)
        first = ours.stamps.starts(0)[0] - began
        yield Ours.name, {"first attempt s": first, "--help s": timed_command(ours.live, "--help")}


WORKLOADS = [
    storm_real,
    storm_1s,
    encryption,
    default_spring,
    storm_10s,
    storm_with_sink,
    slow_io,
    lateness_200,
    lateness_5000,
    lateness_200_random,
    lateness_5000_random,
    million_waiting,
    calls,
    calls_with_a_model,
    features,
    relay,
    inbox_events,
    http_ingest,
    http_dispatch,
    million_dead_letters,
    start_up,
]
