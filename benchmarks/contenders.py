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

from benchmarks.stamps import PAYLOAD, Stamps
from kafka_retry.embedded.broker import free_port
from tests.support.deployment import COMMAND, ROOT, Deployment
from tests.support.waiting import until

CORES = os.cpu_count()


class Contender:
    def __init__(self, kafka, load, **settings):
        self.kafka, self.load, self.settings = kafka, load, settings

    def __enter__(self):
        with ExitStack() as self.stack:
            folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
            self.load.path = str(folder / "stamps")
            self.stamps = Stamps(self.load)
            self.live = Deployment(self.kafka, f"b{uuid.uuid4().hex[:10]}", folder, quiet=True)
            for name in "rule", "tiers", "partitions":  # the product's defaults, not the tests'
                del self.live.given[name]
            self.live.given |= self.settings
            self.stack.enter_context(self.live)
            self.connect()
            self.stack = self.stack.pop_all()
        return self

    def __exit__(self, *_):
        self.stack.close()

    def bulk(self, items):
        for item in items:
            self.submit(item)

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

        names = (f"work-{number}" for number in range(self.load.handlers))
        self.handlers = [self.live.app.retry(name, key="item")(work) for name in names]
        self.live.create_topics()

    def submit(self, item):
        self.handlers[0].submit(item, self.payload)

    def bulk(self, items, **options):
        for number, handler in enumerate(self.handlers):
            with handler.options(**options).batch() as batch:
                for item in items[number :: len(self.handlers)]:
                    batch.submit(item, self.payload)

    def start(self, processes=CORES):
        options = ["--concurrency=2000"] if self.load.sleep else []
        command = *COMMAND, "worker", "benchmarks.apps.ours:app", *options
        return [self.spawn(*command) for _ in range(processes)]


class Spring(Contender):
    name = "Spring Kafka, default"
    tuning = ()

    def connect(self):
        self.topic, self.partitions = self.live.namespace, self.settings.get("partitions", 6)
        self.live.admin.create_topics([NewTopic(self.topic, self.partitions)])[self.topic].result()
        servers = {"bootstrap.servers": self.kafka.bootstrap_servers, "log_level": 0}
        self.producer = Producer(servers | {"enable.idempotence": True, "linger.ms": 0})

    def submit(self, item):
        self.bulk([item])

    def bulk(self, items):
        for start in range(0, len(items), 50_000):
            for item in items[start : start + 50_000]:
                self.producer.produce(self.topic, f"{item} {PAYLOAD}", None, item % self.partitions)
            self.producer.flush()

    def start(self, processes=CORES, *more):
        """One process, since a JVM uses every core."""
        load, target = self.load, _spring_build()
        options = {
            **{f"load.{name}": getattr(load, name) for name in ("tasks", "failures", "path")},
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
        self.app.work.send(item, PAYLOAD)

    def start(self, processes=CORES):
        threads, prefetch = (200, 4000) if self.load.sleep else (1, 200)
        command = sys.executable, "-m", "dramatiq", self.module, f"-p{processes}", f"-t{threads}"
        tuning = {"dramatiq_queue_prefetch": str(prefetch), "dramatiq_worker_timeout": "20"}
        return [self.spawn(*command, "--skip-logging", **tuning)]


class Celery(OnRedis):
    name, module = "Celery", "benchmarks.apps.on_celery"

    def submit(self, item):
        self.app.app.send_task("work", (item, PAYLOAD))

    def start(self, processes=CORES):
        slow = "--pool=threads", "--concurrency=100"
        pool = slow if self.load.sleep else ("--pool=solo", "--prefetch-multiplier=128")
        quiet = "--without-gossip", "--without-mingle", "--without-heartbeat", "-lCRITICAL"
        command = sys.executable, "-m", "celery", "-A", self.module, "worker", *pool, *quiet
        return [self.spawn(*command, f"-nworker-{n}") for n in range(processes)]
