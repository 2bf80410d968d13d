"""Each system under test, behind one interface: submit, submit in bulk, and start workers."""

import importlib
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from unittest.mock import patch

from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from benchmarks.models import Order
from benchmarks.real import order_for
from benchmarks.stamps import PAYLOAD, Stamps
from kafka_retry.embedded.broker import free_port
from tests.support.deployment import COMMAND, ROOT, Deployment
from tests.support.waiting import until

CORES = os.cpu_count()
THREADS = 200  # for a slow handler


class Contender:
    def __init__(self, kafka, load, **settings):
        self.kafka, self.load, self.settings = kafka, load, settings

    def __enter__(self):
        with ExitStack() as self.stack:
            folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
            self.load.path = str(folder / "stamps")
            self.stamps = Stamps(self.load)
            self.live = Deployment(self.kafka, f"b{uuid.uuid4().hex[:10]}", folder, quiet=True)
            for name in "rule", "tiers":  # the product's defaults, not the tests'
                del self.live.given[name]
            self.live.given |= {"partitions": 6} | self.settings  # as the peers have
            self.stack.enter_context(self.live)
            self.connect()
            self.stack = self.stack.pop_all()
        return self

    def __exit__(self, *_):
        self.stack.close()

    def spawn(self, *command, **env):
        process = self.live.spawn(*command, env=self.load.environment() | env)
        self.stack.callback(_end_group, process)
        return process


def _end_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


class Ours(Contender):
    name = "kafka-retry"
    payload = PAYLOAD

    def connect(self):
        def work(item: int, payload: str) -> None: ...

        def real(order: Order) -> None: ...

        load, retry = self.load, self.live.app.retry
        declared = [
            retry(f"work-{n}", key="order.id" if load.real else "item")(real if load.real else work)
            for n in range(load.handlers + load.others)
        ]
        self.handlers, self.others = declared[: load.handlers], declared[load.handlers :]
        self.live.create_topics()

    def arguments(self, item):
        return (order_for(item),) if self.load.real else (item, self.payload)

    def submit(self, item):
        self.handlers[0].submit(*self.arguments(item))

    def submit_other(self, number, item):
        self.others[number].submit(*self.arguments(item))

    def bulk(self, items, **options):
        for number, handler in enumerate(self.handlers):
            with handler.options(**options).batch() as batch:
                for item in items[number :: len(self.handlers)]:
                    batch.submit(*self.arguments(item))

    def start(self, processes=CORES, concurrency=None):
        load = self.load
        concurrency = concurrency or (load.sleep and (THREADS if load.threads else 2000))
        command = *COMMAND, "worker", "benchmarks.apps.ours:app"
        options = [f"--concurrency={concurrency}"] if concurrency else []
        return [self.spawn(*command, *options) for _ in range(processes)]


class Spring(Contender):
    name = "Spring Kafka, default"
    tuning = ()

    def connect(self):
        self.topic, self.partitions = self.live.namespace, self.settings.get("partitions", 6)
        wanted = NewTopic(self.topic, self.partitions), NewTopic(f"{self.topic}-others", 1)
        for created in self.live.admin.create_topics(list(wanted)).values():
            created.result()
        servers = {"bootstrap.servers": self.kafka.bootstrap_servers, "log_level": 0}
        self.producer = Producer(servers | {"enable.idempotence": True, "linger.ms": 0})

    def submit(self, item):
        self.bulk([item])

    def bulk(self, items):
        for start in range(0, len(items), 50_000):
            for item in items[start : start + 50_000]:
                self.producer.produce(self.topic, self.record(item), None, item % self.partitions)
            self.producer.flush()

    def submit_other(self, number, item):
        self.producer.produce(f"{self.topic}-others", self.record(item))
        self.producer.flush()

    def record(self, item):
        return order_for(item).model_dump_json() if self.load.real else f"{item} {PAYLOAD}"

    def start(self, processes=CORES, *more):
        """One process, since a JVM uses every core."""
        load, target = self.load, _spring_build()
        options = {
            **{
                f"load.{name}": getattr(load, name)
                for name in ("tasks", "failures", "one_in", "path", "real")
            },
            "load.delay": round(load.delay * 1000),
            "load.sleep": round(load.sleep * 1000),
            "load.topic": self.topic,
            "load.partitions": self.partitions,
            "load.threads": self.partitions if self.tuning else 1,
            "logging.level.root": "off",
            "spring.kafka.bootstrap-servers": self.kafka.bootstrap_servers,
            "spring.kafka.consumer.auto-offset-reset": "earliest",
        }
        java = "java", "-Xmx1g", "-XX:+UseParallelGC"
        main = "-cp", f"{target}/classes:{target}/dependency/*", "bench.Contender"
        given = (f"--{name}={value}" for name, value in options.items())
        return [self.spawn(*java, *main, *given, *self.tuning, *more)]


class TunedSpring(Spring):
    name = "Spring Kafka, tuned"
    tuning = (
        "--spring.profiles.active=tuned",
        "--spring.kafka.producer.properties.linger.ms=0",
        "--spring.kafka.listener.ack-mode=batch",
        "--spring.kafka.listener.poll-timeout=50",
    )


@cache
def _spring_build():
    project = ROOT / "benchmarks/spring"
    goals = "compile", "dependency:copy-dependencies"
    subprocess.run(
        ["mvn", "-q", "-B", "-f", project, *goals], check=True, stdout=subprocess.DEVNULL
    )
    return project / "target"


class OnRedis(Contender):
    def connect(self):
        port = free_port()
        address = "--bind", "127.0.0.1", "--port", str(port)
        server = self.spawn("redis-server", *address, "--save", "", "--appendonly", "yes")
        until(lambda: "Ready to accept" in server.log)
        self.load.redis = f"redis://127.0.0.1:{port}"
        sys.modules.pop(self.module, None)
        with patch.dict(os.environ, self.load.environment()):
            self.app = importlib.import_module(self.module)


class Dramatiq(OnRedis):
    name, module = "Dramatiq", "benchmarks.apps.on_dramatiq"

    def submit(self, item):
        self.app.work.broker.enqueue(self._message(item))

    def submit_other(self, number, item):
        self.app.work.broker.enqueue(self._message(item, 1 + number))

    def bulk(self, items):
        self.app.dramatiq.group(map(self._message, items), broker=self.app.work.broker).run()

    def _message(self, item, number=0):
        if self.load.real:
            return self.app.orders[number].message(order_for(item).model_dump(mode="json"))
        return self.app.work.message(item, PAYLOAD)

    def start(self, processes=CORES):
        threads, prefetch = (THREADS, 4000) if self.load.sleep else (1, 200)
        command = sys.executable, "-m", "dramatiq", self.module, f"-p{processes}", f"-t{threads}"
        tuning = {"dramatiq_queue_prefetch": str(prefetch), "dramatiq_worker_timeout": "20"}
        return [self.spawn(*command, "--skip-logging", **tuning)]


class Celery(OnRedis):
    name, module = "Celery", "benchmarks.apps.on_celery"

    def submit(self, item, number=0, **options):
        if self.load.real:
            fields = order_for(item).model_dump(mode="json")
            self.app.app.send_task(f"real{number}", [fields], **options)
        else:
            self.app.app.send_task("work", (item, PAYLOAD), **options)

    def submit_other(self, number, item):
        self.submit(item, 1 + number, queue="others")

    def bulk(self, items):
        with self.app.app.producer_or_acquire() as producer:
            for item in items:
                self.submit(item, producer=producer)

    def start(self, processes=CORES):
        slow = "--pool=threads", "--concurrency=100"
        pool = slow if self.load.sleep else ("--pool=solo", "--prefetch-multiplier=128")
        quiet = "--without-gossip", "--without-mingle", "--without-heartbeat", "-lCRITICAL"
        quiet += ("-Qcelery,others",)
        command = sys.executable, "-m", "celery", "-A", self.module, "worker", *pool, *quiet
        return [self.spawn(*command, f"-nworker-{n}") for n in range(processes)]
