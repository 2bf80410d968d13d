"""Events in Avro's single-object encoding: a marker, the schema's fingerprint, and the record."""

from collections.abc import Callable
from functools import lru_cache
from io import BytesIO
from operator import itemgetter
from typing import Any

from fastavro import parse_schema, schemaless_reader, schemaless_writer

from kafka_retry.core.event import MAX_TIME, TYPES, Event, is_locked
from kafka_retry.keyring import Keyring
from kafka_retry.wire.ids import is_uuid, task_id_for
from kafka_retry.wire.schemas import ENCRYPTED, ENCRYPTED_PREFIX, EVENT, EVENT_PREFIX, MARKER, SMALL
from kafka_retry.wire.sealing import seal, unseal

Unframe = Callable[[bytes], bytes]  # from a registry's framing to the single-object one

FRAMED = 0, 1  # the first byte, before a registry's id or GUID
_MAX_COUNT = 2**31 - 2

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


class _Layout:
    """An Avro record is its fields, one after another. The schemas put last those that are the
    same for most events of a storm, so that half of the work can be remembered."""

    def __init__(self, schema: Any, prefix: bytes) -> None:
        names = [field["name"] for field in schema["fields"]]
        split, self.prefix = names.index("handler"), prefix
        self._head = parse_schema(schema | {"fields": schema["fields"][:split]})
        self._tail = parse_schema(schema | {"fields": schema["fields"][split:]})
        self._tail_names = names[split:]
        self._tail_of = itemgetter(*names[split:-1])  # all but the map, which cannot be a key
        self._remembered_write = lru_cache(maxsize=2048)(self._write_tail)
        self._remembered_read = lru_cache(maxsize=2048)(self._read_tail)

    def write(self, record: Any) -> tuple[bytes, bytes]:
        """Its head and its tail."""
        stream, extra = BytesIO(), record["extra"]
        schemaless_writer(stream, self._head, record)
        is_its_own = record["raw"] or record["secrets"] or TYPES in extra
        write = self._write_tail if is_its_own else self._remembered_write
        return stream.getvalue(), write(self._tail_of(record), *extra.items())

    def read(self, stream: BytesIO) -> Any:
        head, rest = _read(stream, self._head), stream.read()
        read = self._remembered_read if len(rest) < _LARGEST_REMEMBERED else self._read_tail
        return read(rest) | head

    def _write_tail(self, values: tuple[Any, ...], *extra: tuple[str, str]) -> bytes:
        stream, tail = BytesIO(), dict(zip(self._tail_names, (*values, dict(extra)), strict=True))
        schemaless_writer(stream, self._tail, tail)
        return stream.getvalue()

    def _read_tail(self, rest: bytes) -> dict[str, Any]:
        """Events share the `extra` that this returns, so it is replaced and never changed."""
        tail = _read_whole(BytesIO(rest), self._tail)
        if not all(0 <= tail[count] < _MAX_COUNT for count in ("attempt", "generation", "step")):
            raise Undecodable("a count in the event is out of range")
        if not all(0 <= tail[time] < MAX_TIME for time in ("lease_until", "deadline")):
            raise Undecodable("a time in the event is out of range")
        return tail


_CLEAR, _ENCRYPTED = _Layout(EVENT, EVENT_PREFIX), _Layout(ENCRYPTED, ENCRYPTED_PREFIX)


def encode(event: Event, keyring: Keyring) -> bytes:
    """All that is stored goes through here, and so is encrypted if there are keys."""
    layout, record = _prepare(event, keyring)
    return b"".join((layout.prefix, *layout.write(record)))


def encode_both(event: Event, keyring: Keyring) -> tuple[bytes, bytes]:
    """With its traceback, and without. That is the last field before the tail, so the rest of
    the work is shared."""
    layout, record = _prepare(event, keyring)
    (head, tail), traceback = layout.write(record), record["traceback"]
    size = len(traceback.encode() if layout is _CLEAR else traceback)
    size += ((2 * size | 1).bit_length() + 6) // 7  # Avro writes the length first, in 7-bit parts
    return b"".join((layout.prefix, head, tail)), b"".join(
        (layout.prefix, head[:-size], b"\0", tail)
    )


def _prepare(event: Event, keyring: Keyring) -> tuple[_Layout, Any]:
    if keyring.encrypts or is_locked(event):
        return _ENCRYPTED, seal(event, keyring)
    return _CLEAR, event


def decode(
    value: bytes | None, keyring: Keyring | None = None, unframe: Unframe | None = None
) -> Event:
    """An encrypted event whose key is not in `keyring` comes back locked."""
    if not value:
        raise Undecodable("the record has no value")
    if unframe and value[0] in FRAMED:
        value = unframe(value)
    stream = BytesIO(value)
    event: Event
    if (prefix := stream.read(len(EVENT_PREFIX))) == EVENT_PREFIX:
        event = _CLEAR.read(stream)
    elif prefix == ENCRYPTED_PREFIX:
        if not is_uuid((record := _ENCRYPTED.read(stream))["task_id"]):
            raise Undecodable("an encrypted event's task id must be a UUID")
        event = unseal(record, keyring)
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
