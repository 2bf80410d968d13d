"""How a namespace's topics differ from what they should be, and mending that."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    ResourceType,
)

from kafka_retry.core.durations import format_duration
from kafka_retry.core.errors import Unavailable
from kafka_retry.kafka.clients import REQUEST_TIMEOUT, describe
from kafka_retry.kafka.topics import (
    FORGETTING,
    MIN_IN_SYNC,
    Configs,
    brokers_known,
    in_use,
    plan,
    retention_of,
)
from kafka_retry.settings import Settings

_RETENTION_MARGIN = 3600.0
_MUST_SEE = "cleanup.policy", "retention.ms"


@dataclass(frozen=True)
class Problem:
    topic: str
    text: str
    loses_tasks: bool = False  # in normal running, so workers refuse to start
    fix: Mapping[str, object] = field(default_factory=dict)  # the settings that mend it

    def __str__(self) -> str:
        fix = " and ".join(f"{key}={value}" for key, value in self.fix.items())
        return f"{self.topic}: {self.text}{'; set ' * bool(fix)}{fix}"


def check(admin: AdminClient, configs: Configs, settings: Settings) -> Iterator[Problem]:
    planned = {topic.name: topic.config for topic in plan(settings)}
    for name in [topic.name for topic in in_use(settings) if topic.name not in configs]:
        yield Problem(name, "it is missing; run `kafka-retry topics create`", True)
    cluster = admin.list_topics(timeout=REQUEST_TIMEOUT)
    brokers = brokers_known(cluster)
    for name, config in sorted(configs.items()):
        partitions = cluster.topics[name].partitions.values() if name in cluster.topics else ()
        replicas = min((len(each.replicas) for each in partitions), default=brokers)
        yield from _check_copies(name, config, replicas, brokers)
        if not config:
            text = "its settings cannot be read, so they are unchecked; grant DescribeConfigs"
            yield Problem(name, text)
        else:  # an old tier should be like the inbox
            wanted = planned.get(name, planned[settings.topics.inbox])
            yield from _check_keeping(name, config, settings)
            yield from _check_wanted(name, config, wanted, settings)


def apply(admin: AdminClient, problems: Iterable[Problem]) -> None:
    for problem in problems:
        try:
            _alter(admin, problem.topic, {key: str(value) for key, value in problem.fix.items()})
        except KafkaException as error:
            raise Unavailable(f"cannot mend {problem}: {describe(error)}") from None


def _alter(admin: AdminClient, topic: str, changes: dict[str, str]) -> None:
    entries = [
        ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
        for key, value in changes.items()
    ]
    resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
    try:
        admin.incremental_alter_configs([resource])[resource].result()
    except KafkaException as error:
        if error.args[0].code() != KafkaError._UNSUPPORTED_FEATURE:
            raise
        # WarpStream has only the older call, which resets every setting that it is not given.
        present = admin.describe_configs([resource])[resource].result().values()
        own = ConfigSource.DYNAMIC_TOPIC_CONFIG
        kept = {each.name: each.value for each in present if ConfigSource(each.source) == own}
        resource = ConfigResource(ResourceType.TOPIC, topic, set_config=kept | changes)
        admin.alter_configs([resource])[resource].result()


def _check_copies(
    name: str, config: Mapping[str, str], replicas: int, brokers: int
) -> Iterator[Problem]:
    """A cluster that hides the least number of copies has fixed it itself."""
    text = f"an acknowledged task can rest on one disk, in a cluster of {brokers} brokers"
    if replicas < min(brokers, 3) and (replicas == 1 or config.get(MIN_IN_SYNC) == "1"):
        yield Problem(name, f"{text}; reassign it from {replicas} replicas to {min(brokers, 3)}")
    elif replicas >= 3 and config.get(MIN_IN_SYNC) == "1":
        yield Problem(name, text, fix={MIN_IN_SYNC: 2})
    if config.get("unclean.leader.election.enable") == "true":
        yield Problem(name, "it can lose writes", fix={"unclean.leader.election.enable": "false"})


def _check_keeping(name: str, config: Mapping[str, str], settings: Settings) -> Iterator[Problem]:
    policy = config.get("cleanup.policy", "")
    for key in _MUST_SEE:
        if key not in config and policy != "compact":
            yield Problem(name, f"the cluster hides its {key}, so tasks might expire unseen")
    if name in (settings.topics.dlt, settings.topics.control):
        if policy and policy != "compact" and retention_of(config):
            yield Problem(name, "its records expire", True, {"cleanup.policy": "compact"})
    elif "compact" in policy:
        yield Problem(name, "it is compacted", True, {"cleanup.policy": "delete"})
    elif name != settings.topics.history:
        yield from _check_work(name, config, settings)


def _check_work(name: str, config: Mapping[str, str], settings: Settings) -> Iterator[Problem]:
    needed, retention = (
        2 * settings.topics.kind_of(name).delay + _RETENTION_MARGIN,
        retention_of(config),
    )
    wanted = settings.retention if (settings.retention or 0) >= needed else None
    fix = {"retention.ms": round(wanted * 1000) if wanted else -1}
    if retention and retention < needed:
        text = (
            f"tasks expire after {format_duration(retention)}, and need {format_duration(needed)}"
        )
        yield Problem(name, text, True, fix)
    elif wanted and retention != wanted and "retention.ms" not in settings.topic_config:
        yield Problem(name, "it does not have the setting `retention`", fix=fix)
    elif not (retention or settings.trim):
        yield Problem(
            name, "it grows for ever; set `retention`, then run `kafka-retry topics apply`"
        )
    if config.get("retention.bytes", "-1") != "-1":
        yield Problem(name, "a large backlog would be deleted", fix={"retention.bytes": -1})
    if config.get("message.timestamp.type") != "LogAppendTime":
        text = "one caller's wrong clock can delay others"
        yield Problem(name, text, fix={"message.timestamp.type": "LogAppendTime"})


def _check_wanted(
    name: str, config: Mapping[str, str], wanted: Mapping[str, str], settings: Settings
) -> Iterator[Problem]:
    shown = {key: value for key, value in wanted.items() if key in config}
    if theirs := {k: v for k, v in shown.items() if k in settings.topic_config and v != config[k]}:
        yield Problem(name, "it differs from `topic_config`", fix=theirs)
    ours = {key: value for key, value in shown.items() if key not in settings.topic_config}
    if (size := ours.get("max.message.bytes")) and int(config["max.message.bytes"]) < int(size):
        yield Problem(name, "large tasks will not fit", fix={"max.message.bytes": size})
    if slow := {k: ours[k] for k in FORGETTING if k in ours and int(config[k]) > int(ours[k])}:
        within = format_duration(settings.forget_within)
        yield Problem(name, f"what is removed can stay on disk for over {within}", fix=slow)
