"""Events in Avro's single-object encoding: a marker, the schema's fingerprint, and the record."""

from collections.abc import Callable
from functools import lru_cache
from io import BytesIO
from operator import itemgetter
from typing import Any

from fastavro import parse_schema, schemaless_reader, schemaless_writer

from kafka_retry.core.event import MAX_TIME, TYPES, Event
from kafka_retry.wire.ids import is_uuid, task_id_for
from kafka_retry.wire.schemas import EVENT, EVENT_PREFIX, MARKER, SMALL

Unframe = Callable[[bytes], bytes]  # from a registry's framing to the single-object one

FRAMED = 0, 1  # the first byte, before a registry's id or GUID
_MAX_COUNT = 2**31 - 2

# An Avro record is its fields, one after another. The schema puts last those that are the same
# for most events of a storm, so that half of the work can be remembered.
_NAMES = [field["name"] for field in EVENT["fields"]]
_SPLIT = _NAMES.index("handler")
_HEAD = parse_schema(EVENT | {"fields": EVENT["fields"][:_SPLIT]})
_TAIL = parse_schema(EVENT | {"fields": EVENT["fields"][_SPLIT:]})
_tail_of = itemgetter(*_NAMES[_SPLIT:-1])  # all but the map, which cannot be a key
_FAILURE_START = parse_schema(
    {
        "type": "record",
        "name": "FailureStart",
        "fields": [{"name": name, "type": "bytes"} for name in ("task_id", "handler")],
    }
)
_LARGEST_REMEMBERED = 16_000


class Undecodable(Exception):
    """The bytes are not an event."""


class UnknownSchema(Undecodable):
    """The bytes may be an event, from a later version."""


class Unresolved(Undecodable):
    """The bytes cannot be read until the schema registry answers."""


def encode(event: Event) -> bytes:
    stream = BytesIO()
    schemaless_writer(stream, _HEAD, event)
    return b"".join((EVENT_PREFIX, stream.getvalue(), _encode_tail(event)))


def encode_both(event: Event) -> tuple[bytes, bytes]:
    """With its traceback, and without. That is the last field before the tail, so the rest of
    the work is shared."""
    stream = BytesIO()
    schemaless_writer(stream, _HEAD, event)
    head, tail, size = stream.getvalue(), _encode_tail(event), len(event["traceback"].encode())
    size += ((2 * size | 1).bit_length() + 6) // 7  # Avro writes the length first, in 7-bit parts
    return b"".join((EVENT_PREFIX, head, tail)), b"".join((EVENT_PREFIX, head[:-size], b"\0", tail))


def _encode_tail(event: Event) -> bytes:
    is_its_own = event["raw"] or event["secrets"] or TYPES in event["extra"]
    write = _write_tail.__wrapped__ if is_its_own else _write_tail
    return write(_tail_of(event), *event["extra"].items())


def decode(value: bytes | None, unframe: Unframe | None = None) -> Event:
    if not value:
        raise Undecodable("the record has no value")
    if unframe and value[0] in FRAMED:
        value = unframe(value)
    stream = BytesIO(value)
    if (prefix := stream.read(len(EVENT_PREFIX))) == EVENT_PREFIX:
        head, rest = _read(stream, _HEAD), stream.read()
        read = _read_tail if len(rest) < _LARGEST_REMEMBERED else _read_tail.__wrapped__
        event: Event = read(rest) | head  # type: ignore[assignment]
    elif small := SMALL.get(prefix):
        try:
            event = small.expand(_read_whole(stream, small.schema))
        except ValueError as error:
            raise Undecodable(str(error)) from None
    elif prefix.startswith(MARKER) and len(value) > len(EVENT_PREFIX):
        raise UnknownSchema(f"the schema fingerprint {prefix[2:].hex()} is unknown")
    else:
        hint = "; if it is framed for a registry, set schema_registry" * (value[0] in FRAMED)
        raise Undecodable(f"the value is not in Avro's single-object encoding{hint}")
    if not (
        0 <= event["due_at"] < MAX_TIME
        and 0 <= event["created_at"] < MAX_TIME
        and 0 <= event["at"] < MAX_TIME
    ):
        raise Undecodable("a time in the event is out of range")
    if not is_uuid(task_id := event["task_id"]):
        if not task_id:
            raise Undecodable("the event has no task id")
        event["task_id"] = task_id_for(event["handler"], task_id)
    return event


def handler_of_failure(value: bytes) -> bytes:
    """For another producer's record, which has no headers. Empty if it is corrupt."""
    try:
        return _read(BytesIO(value[len(EVENT_PREFIX) :]), _FAILURE_START)["handler"]  # type: ignore[no-any-return]
    except Undecodable:
        return b""


def looks_like_event(value: bytes) -> bool:
    return value.startswith((MARKER, b"\0\0", b"\1"))


@lru_cache(maxsize=2048)
def _write_tail(values: tuple[Any, ...], *extra: tuple[str, str]) -> bytes:
    stream = BytesIO()
    schemaless_writer(
        stream, _TAIL, dict(zip(_NAMES[_SPLIT:], (*values, dict(extra)), strict=True))
    )
    return stream.getvalue()


@lru_cache(maxsize=2048)
def _read_tail(rest: bytes) -> dict[str, Any]:
    """Events share the `extra` that this returns, so it is replaced and never changed."""
    tail = _read_whole(BytesIO(rest), _TAIL)
    if not all(0 <= tail[count] < _MAX_COUNT for count in ("attempt", "generation", "step")):
        raise Undecodable("a count in the event is out of range")
    if not all(0 <= tail[time] < MAX_TIME for time in ("lease_until", "deadline")):
        raise Undecodable("a time in the event is out of range")
    return tail


def _read_whole(stream: BytesIO, schema: Any) -> dict[str, Any]:
    record = _read(stream, schema)
    if stream.read(1):
        raise Undecodable("the Avro record is followed by other bytes")
    return record


def _read(stream: BytesIO, schema: Any) -> dict[str, Any]:
    try:
        return schemaless_reader(stream, schema, None)  # type: ignore[return-value]
    except Exception as error:  # fastavro has no one type for corrupt input
        raise Undecodable(f"the Avro record is corrupt ({type(error).__name__})") from None
