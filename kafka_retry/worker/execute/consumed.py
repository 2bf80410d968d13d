"""The arguments of a handler that consumes: from a record, or from the task that one became."""

from typing import Any

from kafka_retry.calling.sender import Sender
from kafka_retry.core.event import Event
from kafka_retry.handlers.consuming import TopicHandler
from kafka_retry.handlers.payloads import Unreadable
from kafka_retry.handlers.records import KafkaRecord, record_of, why_too_large
from kafka_retry.handlers.signature import Args, Kwargs
from kafka_retry.kafka.registry import registry_of
from kafka_retry.settings import Settings
from kafka_retry.wire.codec import FRAMED, Undecodable, Unresolved
from kafka_retry.wire.headers import framed
from kafka_retry.worker.engine.job import Deferred


def arguments_for_task(handler: TopicHandler, task: Event, sender: Sender) -> tuple[Args, Kwargs]:
    if why := why_too_large(task):
        raise Unreadable(why)
    try:
        record = record_of(task)
    except ValueError:
        record = None
    if not record:
        raise Unreadable("its task holds no record; write to its topic, or use hand_over")
    return arguments_for(handler, record, sender.settings)


def _as_json(record: KafkaRecord, settings: Settings) -> bytes | None:
    """The value as JSON, if it was written for the registry."""
    registry = registry_of(settings)
    value = registry and framed(record.value, dict(record.headers))
    if not (registry and value and value[0] in FRAMED):
        return None
    try:
        return registry.as_json(value)
    except Unresolved:
        raise Deferred from None
    except Undecodable as error:
        raise Unreadable(str(error)) from None


def arguments_for(
    handler: TopicHandler, record: KafkaRecord, settings: Settings
) -> tuple[Args, Kwargs]:
    payloads = handler.payloads
    value: Any
    if payloads.wants_record:
        value = record
    elif not payloads.wants_bytes and (json := _as_json(record, settings)):
        value = payloads.read(json, is_json=True)
    else:
        value = payloads.read(record.value)
    args, kwargs = handler.signature.unbind({handler.value_name: value}, "")
    return args, kwargs | dict.fromkeys(handler.record_names, record)
