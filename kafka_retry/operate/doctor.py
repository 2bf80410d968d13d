"""Checks a deployment from where it is run, and says how to fix what is wrong."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from confluent_kafka import KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AclOperation, AdminClient

from kafka_retry.core.control import SWEPT
from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.db import database
from kafka_retry.kafka import clients, topic_checks, topics
from kafka_retry.kafka.clients import REQUEST_TIMEOUT
from kafka_retry.kafka.clock import read_skew
from kafka_retry.kafka.cluster import KafkaCluster, connect
from kafka_retry.kafka.control import read_control
from kafka_retry.kafka.history_gaps import history_lost
from kafka_retry.operate.status import why_to_grow
from kafka_retry.settings import Settings

_TOLERABLE_SKEW = 1.0


@dataclass(frozen=True)
class Finding:
    check: str
    level: Literal["ok", "warning", "error"]
    text: str
    fix: str = ""


def examine(settings: Settings) -> Iterator[Finding]:
    try:
        with connect(settings, timeout=REQUEST_TIMEOUT / 2) as cluster:
            admin = cluster.admin
            brokers = len(admin.list_topics(timeout=REQUEST_TIMEOUT).brokers)
            yield Finding("connection", "ok", f"brokers at {settings.bootstrap_servers}: {brokers}")
            configs = topics.read_configs(admin, settings)
            yield from _topics(admin, configs, settings)
            yield from _permissions(admin, list(configs), settings)
            if settings.topics.control in configs:
                yield _clock(settings)
                yield from _sweeping(cluster)
            if settings.topics.inbox in configs:
                yield from _trimming(admin, settings)
                yield from _room(cluster)
            if settings.topics.history in configs and (lost := _history_lost(cluster)):
                text = f"{lost:,} events expired unread, so some rows are missing or out of date"
                yield Finding("history", "error", text, "keep a sink running, and alert on its lag")
    except Unavailable as error:
        yield Finding("connection", "error", str(error), "check bootstrap_servers and `kafka`")
    yield _database(settings)


def _sweeping(cluster: KafkaCluster) -> Iterator[Finding]:
    with suppress(Unavailable):  # which the check of permissions reports
        swept, settings = read_control(cluster).all(SWEPT).get(()), cluster.settings
        if swept and cluster.now() > swept.at + 1.5 * settings.sweep_interval + 10:
            text = "no worker has swept the quiet topics lately, so what is removed stays on disk"
            yield Finding("forgetting", "warning", text, "keep a worker running")


def _trimming(admin: AdminClient, settings: Settings) -> Iterator[Finding]:
    """By the real call, since a cluster may lack it. Below offset 0 there is nothing to delete."""
    try:
        if settings.trim:
            nothing = [TopicPartition(settings.topics.inbox, 0, 0)]
            for answer in admin.delete_records(nothing, request_timeout=REQUEST_TIMEOUT).values():
                answer.result()
    except KafkaException as error:
        text = f"settled records cannot be trimmed: {clients.describe(error)}"
        fix = "grant workers Delete; or set `retention` and trim = false, and run `topics apply`"
        yield Finding("trimming", "warning", text, fix)


def _room(cluster: KafkaCluster) -> Iterator[Finding]:
    with suppress(KafkaException):  # this user may not see the workers' group
        if advice := why_to_grow(cluster, len(cluster.members(cluster.settings.group("workers")))):
            text, _, fix = advice.partition("; ")
            yield Finding("partitions", "warning", text, fix)


def _history_lost(cluster: KafkaCluster) -> int:
    with suppress(KafkaException):  # this user may not see the sinks' group
        return history_lost(cluster)
    return 0


def _topics(admin: AdminClient, configs: topics.Configs, settings: Settings) -> Iterator[Finding]:
    problems = list(topic_checks.check(admin, configs, settings))
    for problem in problems:
        text, _, fix = str(problem).partition("; ")
        yield Finding("topics", "error" if problem.loses_tasks else "warning", text, fix)
    if not problems:
        yield Finding("topics", "ok", f"all {len(configs)} are as they should be")


def _permissions(admin: AdminClient, names: list[str], settings: Settings) -> Iterator[Finding]:
    if not names:
        return
    answers = admin.describe_topics(
        TopicCollection(names), include_authorized_operations=True, request_timeout=REQUEST_TIMEOUT
    )
    needed = {AclOperation.READ: "Read", AclOperation.WRITE: "Write"}
    allowed = {name: answer.result().authorized_operations for name, answer in answers.items()}
    names = [name for name in names if allowed[name] is not None]  # some clusters do not say
    findings = [
        Finding("permissions", "warning", f"no {word} on {', '.join(denied)}", _GRANT)
        for operation, word in needed.items()
        if (denied := sorted(name for name in names if operation not in allowed[name]))
    ]
    yield from findings or [Finding("permissions", "ok", "this user may read and write")]


_GRANT = "grant what `kafka-retry topics acls` lists for this user's role"


def _clock(settings: Settings) -> Finding:
    try:
        ahead = -read_skew(settings)
    except KafkaException as error:
        return Finding("clock", "warning", f"it cannot be read: {clients.describe(error)}", _GRANT)
    text = f"{abs(ahead):.3f} s {'ahead of' if ahead > 0 else 'behind'} the broker's"
    if abs(ahead) > _TOLERABLE_SKEW:
        return Finding("clock", "warning", text, "run NTP on callers, workers and brokers")
    return Finding("clock", "ok", text)


def _database(settings: Settings) -> Finding:
    try:
        engine = database.connect(settings.database_url)
        with database.transaction(engine) as connection:
            pending = database.pending_migrations(connection)
        engine.dispose()
    except (ConfigError, Unavailable) as error:
        return Finding("database", "error", str(error), "check database_url")
    if not pending:
        return Finding("database", "ok", f"{engine.name}, with the current schema")
    return Finding(
        "database",
        "warning",
        "our tables are missing or out of date",
        "run the newest `kafka-retry sink`",
    )
