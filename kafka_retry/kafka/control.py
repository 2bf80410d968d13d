"""The control topic. It records which consumer group works a namespace."""

import json

from confluent_kafka.admin import AdminClient

from kafka_retry.core.errors import ConfigError
from kafka_retry.kafka.reader import TopicReader
from kafka_retry.settings import Settings
from kafka_retry.wire.records import Write

_GROUP = b"group"


def check_group(admin: AdminClient, settings: Settings) -> bool:
    """Whether our group has been here before. Another would run tasks twice, and trim ours."""
    with TopicReader(admin, settings, settings.topics.control, "workers") as reader:
        entries = {m.key(): m.value() for partition in reader.ends for m in reader.read(partition)}
    ours = settings.group("workers")
    if (entry := entries.get(_GROUP)) and (theirs := json.loads(entry)["id"]) != ours:
        raise ConfigError(
            f"the namespace {settings.namespace} is worked by the group {theirs}, not {ours}; "
            "fix group_template, or stop that group and run `kafka-retry topics claim`"
        )
    return bool(entry)


def group_claim(settings: Settings) -> Write:
    entry = json.dumps({"id": settings.group("workers")}).encode()
    return Write(settings.topics.control, entry, _GROUP)
