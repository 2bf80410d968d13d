"""A namespace's topics as seen from outside the worker group: by commands, pages and chores."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Protocol

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from kafka_retry.core.control import TOPICS
from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.core.offsets import Commit, Name
from kafka_retry.kafka import clients, groups, topics
from kafka_retry.kafka.clients import REQUEST_TIMEOUT
from kafka_retry.kafka.clock import broker_time
from kafka_retry.kafka.publisher import KafkaPublisher, publish_all
from kafka_retry.kafka.reader import Readers
from kafka_retry.kafka.transactor import KafkaTransactor, Transactor
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import put
from kafka_retry.wire.records import Record, Write

_FINAL = *clients.DENIED, KafkaError.GROUP_ID_NOT_FOUND


class Cluster(Protocol):
    """The testing helper and the simulation have one in memory."""

    settings: Settings

    def now(self) -> float:
        """By the broker's clock."""

    def sleep(self, seconds: float) -> None: ...

    def partitions(self, topic: str) -> list[Name]:
        """Raises `Unavailable` if the topic is missing."""

    def work_partitions(self) -> list[Name]:
        """Of every topic that holds tasks."""

    def ends(self, names: list[Name]) -> dict[Name, int]: ...

    def first_after(self, times: dict[Name, float], ends: dict[Name, int]) -> dict[Name, int]:
        """Each partition's first offset that was appended at its time or later, or else its end."""

    def commits(self, group: str, names: list[Name]) -> dict[Name, Commit]:
        """Where the group with this id would start: at its commit, or at the start of the log."""

    def read(self, name: Name, start: int, end: int) -> Iterator[Record]:
        """The committed records in that range. A `start` of 0 means the start of the log."""

    def publish(self, writes: Iterable[Write]) -> None:
        """Any number, and returns once all are acknowledged."""

    def transactor(self) -> Transactor:
        """Take the namespace's one transactional id. Its last holder can commit nothing more."""


class KafkaCluster:
    def __init__(self, admin: AdminClient, settings: Settings, role: str) -> None:
        """`role` names the group whose rights it reads with."""
        self.admin, self.settings = admin, settings
        self._readers = Readers(settings, role)
        self._publisher = KafkaPublisher(settings, creates_topics=False)

    def now(self) -> float:
        return broker_time(self.settings)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def partitions(self, topic: str) -> list[Name]:
        found = self.admin.list_topics(topic, REQUEST_TIMEOUT).topics[topic]
        is_missing = found.error and found.error.code() in clients.MISSING_TOPIC
        if is_missing and topic == self.settings.topics.control:
            raise ConfigError(self._no_such_namespace())
        if is_missing and topic in self.settings.topics.made_when_used:
            return []
        if found.error:
            raise Unavailable(f"cannot read {topic}: {found.error.str()}")
        return [(topic, number) for number in sorted(found.partitions)]

    def topic_sizes(self) -> dict[str, int]:
        """The number of partitions of every topic that we may see."""
        found = self.admin.list_topics(timeout=REQUEST_TIMEOUT).topics
        return {name: len(topic.partitions) for name, topic in found.items()}

    def work_partitions(self) -> list[Name]:
        sizes = self.topic_sizes()
        ours = (name for name in sorted(sizes) if re.match(self.settings.topics.work_pattern, name))
        return [(name, number) for name in ours for number in range(sizes[name])]

    def leaderless(self) -> set[Name]:
        """A request that names one of these fails for all the others too."""
        found = self.admin.list_topics(timeout=REQUEST_TIMEOUT)
        return {
            (name, number)
            for name, topic in found.topics.items()
            if self.settings.topics.has(name)
            for number, partition in topic.partitions.items()
            if partition.leader not in found.brokers
        }

    def ends(self, names: list[Name]) -> dict[Name, int]:
        return self._offsets({name: OffsetSpec.latest() for name in names})

    def starts(self, names: list[Name]) -> dict[Name, int]:
        return self._offsets({name: OffsetSpec.earliest() for name in names})

    def first_after(self, times: dict[Name, float], ends: dict[Name, int]) -> dict[Name, int]:
        found = self._offsets(
            {n: OffsetSpec.for_timestamp(int(t * 1000)) for n, t in times.items()}
        )
        return {name: ends[name] if offset < 0 else offset for name, offset in found.items()}

    def commits(self, group: str, names: list[Name]) -> dict[Name, Commit]:
        starts = self.starts(names)
        return {name: Commit(start) for name, start in starts.items()} | {
            name: commit
            for name, commit in self.stored_commits(group).items()
            if name in starts and commit.offset >= starts[name]
        }

    def stored_commits(self, group: str) -> dict[Name, Commit]:
        return self._patiently(lambda: groups.ask(self.admin, self.settings, groups.commits, group))

    def read(self, name: Name, start: int, end: int) -> Iterator[Record]:
        return self._readers.read(name, start, end)

    def publish(self, writes: Iterable[Write]) -> None:
        publish_all(self._publisher, writes)

    def transactor(self) -> Transactor:
        return KafkaTransactor(self.settings, self._make_for_replays)

    def announce_topics(self) -> None:
        self.publish([put(self.settings.topics, (TOPICS,), True, "")])

    def groups(self) -> list[str]:
        listed = self.admin.list_consumer_groups(request_timeout=REQUEST_TIMEOUT).result()
        return sorted(group.group_id for group in listed.valid)

    def members(self, group: str) -> dict[str, int]:
        """Each with the number of partitions that it has."""
        return self._patiently(lambda: groups.ask(self.admin, self.settings, groups.members, group))

    def close(self) -> None:
        self._readers.close()
        self._publisher.close()

    def _make_for_replays(self) -> None:
        plan = topics.plan_of(self.settings, self.settings.topics.replay)
        if topics.create_missing(self.admin, self.settings, plans=[plan]):
            self.announce_topics()

    def _no_such_namespace(self) -> str:
        settings, names = self.settings, self.admin.list_topics(timeout=REQUEST_TIMEOUT).topics
        before, _, after = settings.topic_template.replace("{name}", "control").partition(
            "{namespace}"
        )
        others = [t.removeprefix(before).removesuffix(after) for t in names if t.endswith(after)]
        close = get_close_matches(settings.namespace, others, 1)
        hint = "".join(f"; did you mean {name}?" for name in close)
        where = settings.bootstrap_servers
        return f"the namespace {settings.namespace} has no topics at {where}{hint}"

    def _offsets(self, specs: dict[Name, OffsetSpec]) -> dict[Name, int]:
        def ask() -> dict[Name, int]:
            answers = self.admin.list_offsets(
                {TopicPartition(*name): spec for name, spec in specs.items()},
                isolation_level=IsolationLevel.READ_UNCOMMITTED,
                request_timeout=REQUEST_TIMEOUT,
            )
            return {(p.topic, p.partition): got.result().offset for p, got in answers.items()}

        return self._patiently(ask) if specs else {}

    def _patiently[T](self, ask: Callable[[], T]) -> T:
        """A leader or a coordinator that is new or moving has many ways to refuse, and all pass."""
        deadline = time.monotonic() + REQUEST_TIMEOUT
        while True:
            try:
                return ask()
            except KafkaException as error:
                if error.args[0].code() in _FINAL or time.monotonic() > deadline:
                    raise
            time.sleep(0.02)
            self.admin.list_topics(timeout=REQUEST_TIMEOUT)  # it does not look for leaders itself


@contextmanager
def connect(
    settings: Settings, role: str = "operators", timeout: float = REQUEST_TIMEOUT
) -> Iterator[KafkaCluster]:
    with clients.admin(settings, timeout) as admin:
        cluster = KafkaCluster(admin, settings, role)
        try:
            yield cluster
        finally:
            cluster.close()


@contextmanager
def cluster_at(where: Settings | Cluster) -> Iterator[Cluster]:
    if isinstance(where, Settings):
        with connect(where) as cluster:
            yield cluster
    else:
        yield where


def read_topic(cluster: Cluster, topic: str) -> Iterator[Record]:
    """From its start to its end as it stood."""
    for name, end in sorted(cluster.ends(cluster.partitions(topic)).items()):
        yield from cluster.read(name, 0, end)
