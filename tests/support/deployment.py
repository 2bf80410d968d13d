"""One namespace on a real cluster, with the real commands as processes."""

import json
import os
import re
import signal
import subprocess
import sys
import tarfile
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path
from urllib.request import urlopen

import psutil
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
)
from prometheus_client.parser import text_string_to_metric_families

from kafka_retry import RetryApp
from kafka_retry.core.errors import Unavailable
from kafka_retry.core.filters import Filter
from kafka_retry.db import database
from kafka_retry.kafka import topics
from kafka_retry.kafka.cluster import KafkaCluster, read_topic
from kafka_retry.operate.dead_letters import dead_letters
from kafka_retry.wire.codec import decode
from tests.support.ledger import Ledger
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
COMMAND = sys.executable, "-m", "kafka_retry"
SERVICE = "tests.support.service:app"


def variables(settings):
    return {f"KAFKA_RETRY_{name.upper()}": str(value) for name, value in settings.items()}


def released_code(version, folder):
    """Unpacks it, and returns where: a folder for PYTHONPATH."""
    with tarfile.open(ROOT / f"tests/released/code/{version}.tar.xz") as archive:
        archive.extraction_filter = lambda member, _: member  # it is our own
        archive.extractall(folder / version)
    return folder / version


class Process(subprocess.Popen):
    def __init__(self, command, log, **options):
        self._log = log
        with log.open("wb") as output:
            super().__init__(
                command, stdout=output, stderr=output, start_new_session=True, **options
            )

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, pattern, timeout=60):
        until(lambda: self.poll() is not None or re.search(pattern, self.log), timeout)
        found = re.search(pattern, self.log)
        assert found, self.log
        return found

    def joined(self):
        self.wait_for(r"working on \d+ partitions")
        return self

    def stop(self):
        self.terminate()
        assert self.wait(60) == 0, self.log

    def memory(self):
        return psutil.Process(self.pid).memory_info().rss / 2**20

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        with urlopen(self.wait_for(r"metrics are at (\S+)")[1]) as response:
            families = text_string_to_metric_families(response.read().decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"kafka_retry_{name}" and labels.items() <= sample.labels.items()
        )


class Deployment:
    command = COMMAND

    def __init__(self, kafka, namespace, folder, quiet=False, **settings):
        self.quiet = quiet
        self.kafka, self.namespace, self.folder = kafka, namespace, folder
        self.ledger = Ledger(folder / "ledger")
        self.given = {
            "namespace": namespace,
            "bootstrap_servers": kafka.bootstrap_servers,
            "database_url": f"sqlite:///{folder}/history.db",
            "rule": "1s,1s",
            "tiers": "1s,2s,5s,10s,1m,1h",
            "partitions": 2,
            "follow_control": True,
            **settings,
        }
        self.worker_settings = {}
        self.processes = []
        self._stack = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with any children that it has forked
            process.wait()
            if not self.quiet:
                print(f"--- {process.args[3:]}\n{process.log[-3000:]}")
        self._stack.close()
        with suppress(KafkaException):  # or the shared broker would slow down test by test
            ours = [t for t in self.admin.list_topics(timeout=1).topics if self.namespace in t]
            for deleted in self.admin.delete_topics(ours).values() if ours else ():
                deleted.result()

    def new_app(self, **settings):
        app = RetryApp(**self.given | settings)
        self._stack.callback(app._runtime.sender.close)
        return app

    @cached_property
    def app(self):
        return self.new_app()

    @property
    def topics(self):
        return self.app.settings.topics

    @cached_property
    def admin(self):
        return AdminClient({"bootstrap.servers": self.kafka.bootstrap_servers, "log_level": 0})

    @cached_property
    def producer(self):
        servers = {"bootstrap.servers": self.kafka.bootstrap_servers}
        return Producer(servers | {"message.max.bytes": 10**7, "log_level": 0})

    def environment(self, **settings):
        ours = {"LEDGER": str(self.ledger.path), "PYTHONPATH": str(ROOT)}
        return os.environ | ours | variables(self.given | settings)

    def spawn(self, *command, env=(), **settings):
        log = self.folder / f"process-{len(self.processes)}.log"
        environment = self.environment(**settings) | dict(env)
        self.processes.append(Process(command, log, env=environment, cwd=self.folder))
        return self.processes[-1]

    def worker(self, *options, app=SERVICE, **settings):
        settings = self.worker_settings | settings
        return self.spawn(*COMMAND, "worker", app, "--metrics-port=0", *options, **settings)

    def sink(self, **settings):
        return self.spawn(*COMMAND, "sink", "--metrics-port=0", **settings)

    def cli(self, *arguments, status=0, input=None, **settings):
        done = subprocess.run(
            [*COMMAND, *arguments],
            env=self.environment(**settings),
            cwd=self.folder,
            input=input or "",
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        output = self.cli(*arguments, "--json", **options).stdout
        return [json.loads(line) for line in output.splitlines()]

    def send_all(self, name, calls, **options):
        """Submit many calls to a handler of the worker's app. Returns their task ids."""
        with self._stand_in(name).options(**options).batch() as batch:
            return [batch.submit(**arguments) for arguments in calls]

    def _stand_in(self, name):
        def stand_in(item=None, failures=None, seconds=None, gate=None, padding=None): ...

        self.app._runtime.handlers.pop(name, None)
        return self.app.retry(name, key="item")(stand_in)

    def create_topics(self):
        topics.create_missing(self.admin, self.app.settings, plans=topics.plan(self.app.settings))

    def make_topic(self, name, partitions=1, **config):
        """One of the user's own."""
        name, config = (
            f"{self.namespace}-{name}",
            {k.replace("_", "."): v for k, v in config.items()},
        )
        self.admin.create_topics([NewTopic(name, partitions, config=config)])[name].result()
        until(lambda: len(self.admin.list_topics(name).topics[name].partitions) == partitions)
        return name

    def produce(self, topic, *values, **options):
        errors = []
        for value in values:
            self.producer.produce(topic, value, callback=lambda e, _: errors.append(e), **options)
        assert self.producer.flush(30) == 0 and not any(errors), errors

    def alter(self, topic, key, value):
        entry = ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        self.admin.incremental_alter_configs([resource])[resource].result()
        until(lambda: topics.read_configs(self.admin, self.app.settings)[topic][key] == str(value))

    def records(self, topic):
        with closing(self._cluster()) as cluster:
            return list(read_topic(cluster, topic))

    def _cluster(self):
        return KafkaCluster(self.admin, self.app.settings, "tests")

    def history(self, task_id=None):
        decoded = (
            decode(record.value(), self.app.settings.keyring)
            for record in self.records(self.topics.history)
        )
        events = {(event["task_id"], event["event_id"]): event for event in decoded}
        found = [event for event in events.values() if task_id in (None, event["task_id"])]
        return sorted(found, key=lambda event: event["at"])

    def dead(self):
        return [letter.event for letter in dead_letters(self.app.settings, Filter())]

    def offsets(self, topic, earliest=False):
        cluster = self._cluster()
        found = (cluster.starts if earliest else cluster.ends)(cluster.partitions(topic))
        return {number: offset for (_, number), offset in found.items()}

    def writes(self, topic):
        return sum(self.offsets(topic).values())

    def commits(self, topic, group=None):
        stored = self._cluster().stored_commits(group or self.app.settings.group("workers"))
        return {number: commit for (name, number), commit in stored.items() if name == topic}

    def settled(self):
        """Whether every task has ended and been committed."""
        names = self.topics.inbox, self.topics.replay, self.topics.leases, *self.topics.tiers
        ends = {name: self.offsets(name) for name in names}
        committed = all(
            {n: tp.offset for n, tp in self.commits(name).items() if tp.offset}
            == {n: end for n, end in ends[name].items() if end}
            for name in names
        )
        return committed and ends == {name: self.offsets(name) for name in names}

    @cached_property
    def database(self):
        engine = database.connect(self.given["database_url"])
        self._stack.callback(engine.dispose)
        return engine

    def query(self, statement):
        """Rows, or none while the tables are not there yet."""
        try:
            with database.transaction(self.database) as connection:
                return [tuple(row) for row in connection.exec_driver_sql(statement)]
        except Unavailable:
            return []

    def statuses(self):
        return dict(self.query("SELECT status, count(*) FROM kafka_retry_tasks GROUP BY status"))
