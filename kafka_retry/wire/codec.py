"""Events in Avro's single-object encoding: a marker, the schema's fingerprint, and the record."""

import json
from importlib.resources import files
from io import BytesIO
from typing import cast

from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form

from kafka_retry.core.event import Event
from kafka_retry.wire.ids import derived_id, is_uuid

_SCHEMA = parse_schema(json.loads((files("kafka_retry") / "schemas/event.avsc").read_bytes()))
_MARKER = b"\xc3\x01"
_PREFIX = _MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(_SCHEMA), "CRC-64-AVRO"))
_MAX_TIME = 2.0**37  # in the year 6325: every database can store it
_MAX_COUNT = 2**31 - 2


class Undecodable(Exception):
    """The bytes are not an event."""


class UnknownSchema(Undecodable):
    """The bytes may be an event, from a later version."""


def encode(event: Event) -> bytes:
    stream = BytesIO()
    stream.write(_PREFIX)
    schemaless_writer(stream, _SCHEMA, event)
    return stream.getvalue()


def decode(value: bytes | None) -> Event:
    if not value:
        raise Undecodable("the record has no value")
    stream = BytesIO(value)
    if (prefix := stream.read(len(_PREFIX))) != _PREFIX:
        if prefix.startswith(_MARKER) and len(value) > len(_PREFIX):
            raise UnknownSchema(f"the schema fingerprint {prefix[2:].hex()} is unknown")
        raise Undecodable("the value is not in Avro's single-object encoding")
    try:
        event = cast(Event, schemaless_reader(stream, _SCHEMA, None))
    except Exception as error:  # fastavro has no one type for corrupt input
        raise Undecodable(f"the Avro record is corrupt ({type(error).__name__})") from None
    if stream.tell() != len(value):
        raise Undecodable("the Avro record is followed by other bytes")
    if not (
        0 <= event["due_at"] < _MAX_TIME
        and 0 <= event["created_at"] < _MAX_TIME
        and 0 <= event["attempt"] < _MAX_COUNT
        and 0 <= event["generation"] < _MAX_COUNT
        and 0 <= event["step"] < _MAX_COUNT
    ):
        raise Undecodable("a time or a count in the event is out of range")
    if not is_uuid(event["task_id"]):
        if not event["task_id"]:
            raise Undecodable("the event has no task id")
        lower = event["task_id"].lower()
        event["task_id"] = (
            lower if is_uuid(lower) else derived_id(event["handler"], event["task_id"])
        )
    return event
