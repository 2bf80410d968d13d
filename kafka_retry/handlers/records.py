"""A record of a user's topic, and the task that it becomes when its handler fails on it."""

import json
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import ConfigDict, TypeAdapter

from kafka_retry.core.decide import Outcome
from kafka_retry.core.event import (
    FAILED,
    OTHER_KEY,
    OUTCOME,
    RAW_IS_RECORD,
    RETRY_AFTER,
    Event,
    new_task,
)
from kafka_retry.core.keys import stored_key
from kafka_retry.handlers.arguments import Unstorable
from kafka_retry.wire.headers import trace_in
from kafka_retry.wire.ids import derived_id, is_uuid

MAX_RECORD_BYTES = 995_000
# On a republished record: the lease that waits for it, or else where its task stands.
TOKEN_HEADER, TASK_HEADER = "kafka_retry_token", "kafka_retry_task"
TOO_LARGE = "too large"  # for `RAW_IS_RECORD`


@dataclass(frozen=True)
class KafkaRecord:
    """A record that was consumed, or handed over."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    headers: list[tuple[str, bytes | None]]
    value: bytes | None = None
    timestamp: int | None = None  # in milliseconds since the Unix epoch

    @classmethod
    def of(cls, message: Any) -> Self:
        """From a record of confluent-kafka, aiokafka or kafka-python."""
        names = "topic", "partition", "offset", "key", "headers", "value", "timestamp"
        if not all(hasattr(message, name) for name in names):
            raise Unstorable(
                f"hand over the consumer's whole record, not a {type(message).__name__}"
            )
        fields = {name: getattr(message, name) for name in names}
        if callable(message.topic):  # confluent-kafka's has methods
            fields = {name: method() for name, method in fields.items()}
            fields["timestamp"] = fields["timestamp"][1]
        for part in "key", "value":
            if not isinstance(fields[part], bytes | bytearray | memoryview | None):
                raise Unstorable(
                    f"the record's {part} has been decoded to a {type(fields[part]).__name__}; "
                    "consume bytes, without a deserializer, and decode them in the handler"
                )
            fields[part] = None if fields[part] is None else bytes(fields[part])
        headers = fields["headers"] or ()
        fields["headers"] = list(headers.items() if isinstance(headers, dict) else headers)
        fields["timestamp"] = fields["timestamp"] if (fields["timestamp"] or 0) > 0 else None
        return cls(**fields)

    def header(self, name: str) -> str:
        return (dict(self.headers).get(name) or b"").decode(errors="replace")


_ARGUMENTS = TypeAdapter(
    dict[str, KafkaRecord], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
)


def record_of(task: Event) -> KafkaRecord | None:
    if RAW_IS_RECORD not in task["extra"]:
        return None
    record = _ARGUMENTS.validate_json(task["arguments"])["record"]
    return replace(record, value=task["raw"]) if task["extra"][RAW_IS_RECORD] == "bytes" else record


def value_text(task: Event) -> str | None:
    """A record's value, for people to read and repair, if it is text."""
    try:
        return task["raw"].decode() if task["extra"].get(RAW_IS_RECORD) == "bytes" else None
    except UnicodeError:
        return None


def place_of(task: Event) -> bytes:
    """For `TASK_HEADER`."""
    place = [task[name] for name in ("task_id", "handler", "generation", "attempt", "step")]
    return json.dumps([*place, task["deadline"]]).encode()


def record_key(key: bytes | None) -> str:
    return stored_key((key or b"").decode(errors="backslashreplace"))


def record_id(name: str, record: KafkaRecord) -> str:
    """With the timestamp, since a topic that is made anew uses its offsets again."""
    return derived_id(name, record.topic, record.partition, record.offset, record.timestamp)


def record_task(name: str, record: KafkaRecord, now: float) -> Event:
    """The value goes in as bytes, since JSON would make it a third larger.

    Of a record that is too large, the task only says where it is.
    """
    theirs = [header for header in record.headers if header[0] not in (TOKEN_HEADER, TASK_HEADER)]
    arguments = _ARGUMENTS.dump_json({"record": replace(record, headers=theirs, value=None)})
    raw, kind = record.value or b"", "null" if record.value is None else "bytes"
    if len(arguments) + len(raw) > MAX_RECORD_BYTES:
        place = replace(record, key=None, headers=[], value=None)
        arguments, raw, kind = _ARGUMENTS.dump_json({"record": place}), b"", TOO_LARGE
    task = new_task(record_id(name, record), name, record_key(record.key), arguments.decode(), now)
    task["raw"], task["extra"] = raw, {RAW_IS_RECORD: kind} | trace_in(record.header)
    task["extra"] |= {OTHER_KEY: ""} if task["key"] else {}
    return task


def why_too_large(task: Event) -> str:
    """Empty unless it is."""
    record = task["extra"].get(RAW_IS_RECORD) == TOO_LARGE and record_of(task)
    return (
        f"the record is larger than {MAX_RECORD_BYTES:,} bytes; it is at offset "
        f"{record.offset} of {record.topic}[{record.partition}]"
        if record
        else ""
    )


def task_for(name: str, record: KafkaRecord, failure: Outcome, now: float) -> Event:
    """For a record that is handed over."""
    if why := why_too_large(task := record_task(name, record, now)):
        raise Unstorable(why)
    task["kind"] = FAILED
    if failure.name != FAILED:
        task["extra"][OUTCOME] = failure.name
    if failure.retry_after is not None:
        task["extra"][RETRY_AFTER] = str(failure.retry_after)
    task["error_type"], task["error_message"] = failure.error_type, failure.error_message
    task["traceback"] = failure.traceback
    task["extra"] |= failure.extra
    match _json(record.header(TASK_HEADER)):
        case [str(id), str(handler), int(generation), int(attempt), int(step), float(deadline)] if (
            handler == name
            and is_uuid(id)
            and all(0 <= n < 2**30 for n in (generation, attempt, step))
        ):
            task |= {"task_id": id, "generation": generation, "attempt": attempt, "step": step}
            task["deadline"] = deadline
    return task


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return None
