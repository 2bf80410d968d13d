"""The topics that a namespace needs: what they should be, making them, and checking them."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from kafka_retry.core.durations import format_duration
from kafka_retry.core.errors import Unavailable
from kafka_retry.kafka.clients import REQUEST_TIMEOUT, describe
from kafka_retry.kafka.green import result_of
from kafka_retry.settings import Settings

_KAFKA_DEFAULT_BYTES = 1_048_588
_HISTORY_RETENTION = 14 * 86400
_RETENTION_MARGIN = 3600.0

Configs = dict[str, dict[str, str]]  # by topic


@dataclass(frozen=True)
class TopicPlan:
    name: str
    partitions: int
    config: dict[str, str]

    def config_for(self, replicas: int) -> dict[str, str]:
        return {"min.insync.replicas": "2" if replicas >= 3 else "1"} | self.config


@dataclass(frozen=True)
class Problem:
    topic: str
    text: str
    loses_tasks: bool = False  # in normal running, so workers refuse to start
    fix: Mapping[str, object] = field(default_factory=dict)  # the settings that mend it

    def __str__(self) -> str:
        fix = " and ".join(f"{key}={value}" for key, value in self.fix.items())
        return f"{self.topic}: {self.text}{'; set ' * bool(fix)}{fix}"


def plan(settings: Settings) -> list[TopicPlan]:
    topics = settings.topics

    def topic(name: str, policy: str, retention: float | None, size: int = 1) -> TopicPlan:
        config = {
            "cleanup.policy": policy,
            "retention.ms": str(round(retention * 1000) if retention else -1),
            "retention.bytes": "-1",
            "message.timestamp.type": "LogAppendTime",
            "max.message.bytes": str(size * _KAFKA_DEFAULT_BYTES),
            "unclean.leader.election.enable": "false",
            **_forgetting(settings, policy),
        }
        if policy == "compact":  # which ignores both, and some clusters refuse them
            del config["retention.ms"], config["retention.bytes"]
        for key, value in settings.topic_config.items():
            config[key] = str(value).lower() if isinstance(value, bool) else str(value)
        partitions = 1 if name == topics.control else settings.partitions
        return TopicPlan(name, partitions, {k: v for k, v in config.items() if v != "default"})

    work = topics.inbox, *topics.tiers, topics.replay, topics.leases
    return [
        *(topic(name, "delete", settings.retention) for name in work),
        # Larger, so that whatever the others accept fits here with its diagnostics.
        topic(topics.dlt, "compact", None, size=2),
        topic(topics.history, "delete", _HISTORY_RETENTION, size=2),
        topic(topics.control, "compact", None),
    ]


def _forgetting(settings: Settings, policy: str) -> dict[str, str]:
    """Kafka deletes and compacts only segments that it has closed, by default after a week."""
    keys = "segment.ms", *["max.compaction.lag.ms"] * (policy == "compact")
    return dict.fromkeys(keys, str(round(settings.sweep_interval * 1000)))


def create_missing(
    admin: AdminClient,
    settings: Settings,
    timeout: float = REQUEST_TIMEOUT,
    needed: str | None = None,
    plans: list[TopicPlan] | None = None,
) -> list[str]:
    """Create what is missing and wait until it has leaders. Returns the names.

    A role that sees only some topics names one as `needed`, and does nothing if that is there.
    """
    deadline = time.monotonic() + timeout
    cluster = admin.list_topics(timeout=timeout)
    missing = [topic for topic in plans or plan(settings) if topic.name not in cluster.topics]
    if not missing or needed in cluster.topics:
        return []
    replicas = settings.replicas or min(3, len(cluster.brokers))
    wanted = [
        NewTopic(t.name, t.partitions, replicas, config=t.config_for(replicas)) for t in missing
    ]
    left = max(deadline - time.monotonic(), 0.1)
    for name, created in admin.create_topics(wanted, request_timeout=left).items():
        try:
            result_of(created, left + 1)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise Unavailable(f"cannot see or create {name}: {describe(error)}") from None
    while (left := deadline - time.monotonic()) > 0:
        known = admin.list_topics(timeout=left).topics
        if all(topic.name in known and not known[topic.name].error for topic in missing):
            break
        time.sleep(0.02)
    return [topic.name for topic in missing]


def read_configs(admin: AdminClient, settings: Settings) -> Configs:
    """The settings of each topic that exists, old tiers included; empty where we may not look."""
    planned = {topic.name for topic in plan(settings)}
    names = [
        name
        for name in admin.list_topics(timeout=REQUEST_TIMEOUT).topics
        if name in planned or re.match(settings.topics.work_pattern, name)
    ]
    return configs_of(admin, names)


def configs_of(admin: AdminClient, names: list[str]) -> Configs:
    configs: Configs = {name: {} for name in names}
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
    answers = admin.describe_configs(resources, request_timeout=REQUEST_TIMEOUT) if names else {}
    for resource, answer in answers.items():
        if answer.exception() is None:
            configs[resource.name] = {key: entry.value for key, entry in answer.result().items()}
    return configs


def check(configs: Configs, settings: Settings) -> Iterator[Problem]:
    sizes = {t.name: int(t.config.get("max.message.bytes", 0)) for t in plan(settings)}
    yield from (
        Problem(name, "it is missing; run `kafka-retry topics create`", True)
        for name in sizes
        if name not in configs
    )
    for name, config in sorted(configs.items()):
        if not config:
            yield Problem(
                name, "its settings cannot be read, so they are unchecked; grant DescribeConfigs"
            )
            continue
        if name in (settings.topics.dlt, settings.topics.control):
            if config["cleanup.policy"] != "compact" and retention_of(config):
                yield Problem(name, "its records expire", True, {"cleanup.policy": "compact"})
        elif "compact" in config["cleanup.policy"]:
            yield Problem(name, "it is compacted", True, {"cleanup.policy": "delete"})
        elif name != settings.topics.history:
            yield from _check_work(name, config, settings.topics.kind_of(name).delay)
        if int(config["max.message.bytes"]) < (size := sizes.get(name, 0)):
            yield Problem(name, "large tasks will not fit", fix={"max.message.bytes": size})
        if config.get("unclean.leader.election.enable") == "true":
            yield Problem(
                name, "it can lose writes", fix={"unclean.leader.election.enable": "false"}
            )
        wanted = _forgetting(settings, config["cleanup.policy"])
        if slow := {
            key: most for key, most in wanted.items() if int(config.get(key, 0)) > int(most)
        }:
            within = format_duration(settings.forget_within)
            yield Problem(name, f"what is removed can stay on disk for over {within}", fix=slow)


def apply(admin: AdminClient, problems: Iterable[Problem]) -> None:
    for problem in problems:
        changes = [
            ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
            for key, value in problem.fix.items()
        ]
        resource = ConfigResource(ResourceType.TOPIC, problem.topic, incremental_configs=changes)
        try:
            admin.incremental_alter_configs([resource])[resource].result()
        except KafkaException as error:
            raise Unavailable(f"cannot mend {problem}: {describe(error)}") from None


def retention_of(config: Mapping[str, str]) -> float | None:
    """Seconds until a record expires, if it does."""
    millis = int(config.get("retention.ms", -1))
    return max(millis, 1) / 1000 if millis >= 0 else None


def _check_work(name: str, config: Mapping[str, str], delay: float) -> Iterator[Problem]:
    needed = 2 * delay + _RETENTION_MARGIN
    if (retention := retention_of(config)) and retention < needed:
        text = f"tasks expire after {format_duration(retention)}"
        yield Problem(
            name, f"{text}, and need {format_duration(needed)}", True, {"retention.ms": -1}
        )
    if config.get("retention.bytes", "-1") != "-1":
        yield Problem(name, "a large backlog would be deleted", fix={"retention.bytes": -1})
    if config.get("message.timestamp.type") != "LogAppendTime":
        text = "one caller's wrong clock can delay others"
        yield Problem(name, text, fix={"message.timestamp.type": "LogAppendTime"})
