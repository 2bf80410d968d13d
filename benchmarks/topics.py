"""Consuming a topic: one process, six partitions, and JSON into a model."""

import subprocess
import sys
import time
from functools import cache

from confluent_kafka import Producer

from benchmarks import measure
from benchmarks.contenders import Contender, TunedSpring
from benchmarks.real import order_for
from benchmarks.stamps import PAYLOAD, Load
from tests.support.databases import PostgreSQL
from tests.support.deployment import COMMAND, ROOT
from tests.support.waiting import until

_APP = "benchmarks.apps.consumers"
_TEN_MS = {"sleep": 0.01, "real": True}


class Consumer(Contender):
    keys = 10_007  # a prime, so that it is not always the same keys that fail

    def connect(self):
        self.load.topic = self.live.make_topic("records", 6)
        self.live.create_topics()
        self.producer = Producer(
            {"bootstrap.servers": self.kafka.bootstrap_servers, "linger.ms": 2}
        )

    def bulk(self, items):
        real, topic = self.load.real, self.load.topic
        for start in range(0, len(items), 50_000):
            for item in items[start : start + 50_000]:
                value = (
                    order_for(item).model_dump_json()
                    if real
                    else f'{{"id":{item},"note":"{PAYLOAD}"}}'
                )
                self.producer.produce(topic, value, str(item % self.keys))
            self.producer.flush()

    def submit(self, item):
        self.bulk([item])


class Ours(Consumer):
    name = "kafka-retry"

    def start(self):
        slots = [f"--concurrency={200 if self.load.threads else 1000}"] * bool(self.load.sleep)
        return [self.spawn(*COMMAND, "worker", f"{_APP}:app", "--metrics-port=0", *slots)]


class QuixStreams(Consumer):
    name = "Quix Streams"

    def start(self):
        python = _python_with("quixstreams", "python3.14")  # it cannot be installed on 3.15
        return [self.spawn(python, "-m", _APP, "quix_streams")]


class FastStream(Consumer):
    name = "FastStream"

    def start(self):
        return [self.spawn(_python_with("faststream[kafka]"), "-m", _APP, "faststream")]


@cache
def _python_with(package, python=sys.executable):
    """In an environment of its own, since Quix Streams pins an older confluent-kafka."""
    folder = ROOT / "benchmarks/target" / package.partition("[")[0]
    subprocess.run([python, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", package], check=True)
    return folder / "bin/python"


def _records_a_second(contender):
    """From the first record's start to the last attempt's end."""
    load, stamps = contender.load, contender.stamps
    contender.bulk(range(load.tasks))
    contender.start()
    measure.drain(contender)
    last = max(max(stamps.starts(number)) for number in range(load.failures + 1)) + load.sleep
    return {"records/s": load.tasks / (last - min(stamps.starts(0)))}


def _all_succeed(kafka, sizes, real):
    for kind, records in sizes.items():
        with kind(kafka, Load(records, threads=True, real=real)) as contender:
            yield kind.name, _records_a_second(contender)
    with Ours(kafka, Load(sizes[Ours] // 3, real=real)) as ours:
        yield f"{Ours.name}, async", _records_a_second(ours)


def consume(kafka):
    return _all_succeed(kafka, {Ours: 600_000, QuixStreams: 400_000, FastStream: 30_000}, False)


def consume_orders(kafka):
    return _all_succeed(kafka, {Ours: 200_000, QuixStreams: 100_000, FastStream: 20_000}, True)


def _with_ten_ms(kafka, **failing):
    with PostgreSQL() as server:
        for threads, name in (True, Ours.name), (False, f"{Ours.name}, async"):
            load = Load(150_000, threads=threads, **_TEN_MS, **failing)
            with Ours(kafka, load, database_url=server.new_database()) as ours:
                yield name, _records_a_second(ours)
    with TunedSpring(kafka, Load(7000, **_TEN_MS, **failing)) as spring:
        yield spring.name, _records_a_second(spring)


def consume_slowly(kafka):
    return _with_ten_ms(kafka)


def consume_with_failures(kafka):
    return _with_ten_ms(kafka, failures=2, one_in=100)


def healthy_keys(kafka, per_second=2000):
    """Milliseconds from a record's write to its start, for the keys that never fail."""
    load = Load(15 * per_second, threads=True, failures=2, one_in=100, **_TEN_MS)
    with PostgreSQL() as server, Ours(kafka, load, database_url=server.new_database()) as ours:
        measure.warm_up(ours)
        sent, began = [], time.time()
        while len(sent) < load.tasks:
            time.sleep(0.005)
            items = range(len(sent), min(int((time.time() - began) * per_second), load.tasks))
            sent += [time.time()] * len(items)
            ours.bulk(items)
        measure.drain(ours)
        starts = ours.stamps.starts(0)
        late = sorted(1000 * (starts[n] - at) for n, at in enumerate(sent) if n % load.one_in)
        yield Ours.name, {"p50 ms": late[len(late) // 2], "p99 ms": late[len(late) * 99 // 100]}


def _behind_blocked_keys(kafka, keys, behind):
    """Each key's first record fails once, and waits until it is told to run now."""
    load = Load(keys + behind, threads=True, failures=1, delay=3600, first_failing=keys)
    with PostgreSQL() as server, Ours(kafka, load, database_url=server.new_database()) as ours:
        ours.keys, stamps = keys, ours.stamps
        (worker,) = measure.warm_up(ours)
        idle = most = worker.memory()

        def watching(condition):
            nonlocal most
            most = max(most, worker.memory())
            return condition()

        ours.bulk(range(load.tasks))
        stored = "SELECT sum(records) FROM kafka_retry_partitions"
        until(lambda: watching(lambda: ours.live.query(stored) == [(load.tasks,)]), 900)
        figures = {"stored /s": load.tasks / (time.time() - min(stamps.starts(0)[:keys]))}
        figures |= {"MiB over idle": worker.memory() - idle, "at most while storing": most - idle}
        ours.live.cli("tasks", "run-now", "--handler", "work", "--yes")
        until(lambda: watching(lambda: ours.live.query(stored) == [(0,)]), 900)
        took = max(stamps.starts(0)) - min(stamps.starts(1)[:keys])
        assert all(stamps.starts(0))
        yield Ours.name, figures | {"or draining": most - idle, "drained /s": behind / took}


def many_blocked_keys(kafka):
    return _behind_blocked_keys(kafka, 100_000, 1_000_000)


def one_blocked_key(kafka):
    return _behind_blocked_keys(kafka, 1, 100_000)


WORKLOADS = [
    consume,
    consume_orders,
    consume_slowly,
    consume_with_failures,
    healthy_keys,
    many_blocked_keys,
    one_blocked_key,
]
