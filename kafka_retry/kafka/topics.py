"""The topics that a namespace needs: what they should be, and making them."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (
    AdminClient,
    ClusterMetadata,
    ConfigResource,
    ResourceType,
)
from confluent_kafka.cimpl import NewPartitions, NewTopic

from kafka_retry.core.errors import Unavailable
from kafka_retry.kafka.clients import REQUEST_TIMEOUT, describe
from kafka_retry.kafka.green import result_of
from kafka_retry.settings import Settings

_KAFKA_DEFAULT_BYTES = 1_048_588
_HISTORY_RETENTION = 14 * 86400
MIN_IN_SYNC = "min.insync.replicas"
# Kafka deletes and compacts only segments that it has closed, by default after a week.
FORGETTING = "segment.ms", "max.compaction.lag.ms"
# Hosted clusters refuse some of these. The check then reports any that has an unsafe value.
_OPTIONAL = MIN_IN_SYNC, "unclean.leader.election.enable", "retention.bytes", *FORGETTING
_REFUSALS = KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST

Configs = dict[str, dict[str, str]]  # by topic


@dataclass(frozen=True)
class TopicPlan:
    name: str
    partitions: int
    config: dict[str, str]
    left_to_the_broker: tuple[str, ...] = ()

    def config_for(self, replicas: int) -> dict[str, str]:
        config = {MIN_IN_SYNC: "2" if replicas >= 3 else "1"} | self.config
        return {key: value for key, value in config.items() if key not in self.left_to_the_broker}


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
            **dict.fromkeys(FORGETTING, str(round(settings.sweep_interval * 1000))),
        }
        if policy == "compact":  # which ignores both, and some clusters refuse them
            del config["retention.ms"], config["retention.bytes"]
        else:
            del config["max.compaction.lag.ms"]
        for key, value in settings.topic_config.items():
            config[key] = str(value).lower() if isinstance(value, bool) else str(value)
        partitions = 1 if name == topics.control else settings.partitions
        left = tuple(key for key, value in config.items() if value == "default")
        return TopicPlan(name, partitions, {k: v for k, v in config.items() if k not in left}, left)

    work = topics.inbox, *topics.tiers, topics.replay, topics.leases
    return [
        *(topic(name, "delete", settings.retention) for name in work),
        # Larger, so that whatever the others accept fits here with its diagnostics.
        topic(topics.dlt, "compact", None, size=2),
        topic(topics.history, "delete", _HISTORY_RETENTION, size=2),
        topic(topics.control, "compact", None),
    ]


def plan_of(settings: Settings, name: str) -> TopicPlan:
    return next(topic for topic in plan(settings) if topic.name == name)


def in_use(settings: Settings, *used: str) -> list[TopicPlan]:
    """What every namespace needs, and those of the other topics that are named."""
    unused = set(settings.topics.made_when_used).difference(used)
    return [topic for topic in plan(settings) if topic.name not in unused]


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
    missing = [topic for topic in plans or in_use(settings) if topic.name not in cluster.topics]
    if not missing or needed in cluster.topics:
        return []
    if inbox := cluster.topics.get(settings.topics.inbox):  # whose size a new tier should have
        work, size = settings.topics.work_pattern, len(inbox.partitions)
        missing = [
            replace(each, partitions=max(each.partitions, size))
            if re.match(work, each.name)
            else each
            for each in missing
        ]
    # Metadata leaves out a broker that is down, but the controller still gives it replicas.
    fewest = settings.replicas or min(3, brokers_known(cluster))
    _create(admin, settings, missing, range(settings.replicas or 3, fewest - 1, -1), deadline)
    while (left := deadline - time.monotonic()) > 0:
        known = admin.list_topics(timeout=left).topics
        if all(topic.name in known and not known[topic.name].error for topic in missing):
            break
        time.sleep(0.02)
    return [topic.name for topic in missing]


def _create(
    admin: AdminClient, settings: Settings, plans: list[TopicPlan], replicas: range, deadline: float
) -> None:
    """With as many of `replicas` as the cluster has brokers for, and the settings that it takes."""
    wanted = [
        NewTopic(t.name, t.partitions, replicas[0], config=t.config_for(replicas[0])) for t in plans
    ]
    left = max(deadline - time.monotonic(), 0.1)
    answers, again, next_replicas = admin.create_topics(wanted, request_timeout=left), [], replicas
    for topic in plans:
        try:
            result_of(answers[topic.name], left + 1)
        except KafkaException as error:
            # Its future keeps it, so its frames would keep the client until some later collection
            # of garbage. In a child that has been forked meanwhile, that crashes the process.
            error.__traceback__ = None
            code, why, sent = error.args[0].code(), describe(error), topic.config_for(replicas[0])
            optional = [k for k in _OPTIONAL if k in sent and k not in settings.topic_config]
            named = [key for key in sent if key in why] or optional
            if code == KafkaError.INVALID_REPLICATION_FACTOR and replicas[1:]:
                again.append(topic)
                next_replicas = replicas[1:]
            elif code in _REFUSALS and (refused := [key for key in named if key in optional]):
                again.append(
                    replace(topic, left_to_the_broker=(*topic.left_to_the_broker, *refused))
                )
            elif code != KafkaError.TOPIC_ALREADY_EXISTS:
                hint = '; `topic_config` can change a setting, or say "default"' * (
                    code in _REFUSALS
                )
                raise Unavailable(f"cannot see or create {topic.name}: {why}{hint}") from None
    if again:
        _create(admin, settings, again, next_replicas, deadline)


def brokers_known(cluster: ClusterMetadata) -> int:
    """Those that are up, and those that have replicas."""
    partitions = (each for topic in cluster.topics.values() for each in topic.partitions.values())
    return len(set(cluster.brokers).union(*(partition.replicas for partition in partitions)))


def grow(admin: AdminClient, settings: Settings, partitions: int) -> list[str]:
    """Not dead letters, whose copies must meet by key, or control. Returns those that grew."""
    topics = admin.list_topics(timeout=REQUEST_TIMEOUT).topics
    smaller = [
        NewPartitions(name, partitions)
        for name, topic in sorted(topics.items())
        if name == settings.topics.history or re.match(settings.topics.work_pattern, name)
        if len(topic.partitions) < partitions
    ]
    answers = admin.create_partitions(smaller, request_timeout=REQUEST_TIMEOUT) if smaller else {}
    for answer in answers.values():
        answer.result()
    return list(answers)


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
            configs[resource.name] = {
                key: entry.value
                for key, entry in answer.result().items()
                if entry.value is not None
            }
    return configs


def retention_of(config: Mapping[str, str]) -> float | None:
    """Seconds until a record expires, if it does."""
    millis = int(config.get("retention.ms", -1))
    return max(millis, 1) / 1000 if millis >= 0 else None
