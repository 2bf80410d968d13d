"""Confluent Schema Registry's framing, swapped for the single-object one at the clients' edge."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from io import BytesIO
from json import dumps, loads
from typing import Any, NamedTuple
from uuid import UUID

from confluent_kafka import Producer
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from pydantic_core import to_json

from kafka_retry.core.errors import ConfigError
from kafka_retry.forks import PerProcess
from kafka_retry.observe.logs import Throttled
from kafka_retry.settings import Settings
from kafka_retry.wire import schemas
from kafka_retry.wire.codec import Undecodable, Unframe, UnknownSchema, Unresolved
from kafka_retry.wire.schemas import EVENT_PREFIX

SUBJECT = "kafka_retry.Event"

_OURS = [schemas.load(name) for name in ("event", "result", "failure")]
_PREFIXES = [schemas.prefix_of(schema) for schema in _OURS]
_FRAME_SIZES = {b"\0": 5, b"\1": 17}  # by their first byte: an id follows, or a GUID
_ASK_AGAIN = 1.0
_NUMBERS = "timeout", "retries", "capacity", ".ms", ".sec"  # which the environment gives as text
_MOST_REMEMBERED = 10_000


class _Writer(NamedTuple):
    kind: str
    prefix: bytes = b""  # in the single-object encoding
    schema: Any = None


class Registry:
    def __init__(self, config: dict[str, Any]) -> None:
        try:
            from confluent_kafka.schema_registry import SchemaRegistryClient

            numbers = {k: loads(str(v)) for k, v in config.items() if k.endswith(_NUMBERS)}
            self._client = SchemaRegistryClient({"timeout": 3, "max.retries": 0} | config | numbers)
        except ImportError:
            raise ConfigError("schema_registry needs the `registry` extra installed") from None
        except (ValueError, TypeError) as error:
            raise ConfigError(f"bad setting schema_registry: {error}") from None
        self._frame: bytes | None = None
        self._writers: dict[bytes, _Writer] = {}  # by the frame that names each
        self._missing: set[bytes] = set()
        self._asked_at: dict[bytes | None, float] = {}
        self._log = Throttled()

    def frame(self, value: bytes | None) -> bytes | None:
        """Until the registry has answered, events keep the other framing, which we also read."""
        if not (value and value.startswith(EVENT_PREFIX)):
            return value
        if not self._frame:
            self._ask_in_background(None)
        return self._frame + value[len(EVENT_PREFIX) :] if self._frame else value

    def unframe(self, value: bytes, wait: bool) -> bytes:
        """An event, or one of its small forms."""
        writer, body = self._split(value, wait)
        if writer.kind != "AVRO":
            raise UnknownSchema(f"its schema is in {writer.kind}, not Avro")
        return writer.prefix + body if writer.prefix in _PREFIXES else _convert(body, writer.schema)

    def as_json(self, value: bytes) -> bytes:
        """A user's record, written with an Avro or a JSON schema. It never waits."""
        writer, body = self._split(value, wait=False)
        if writer.kind == "JSON":
            return body
        if writer.kind != "AVRO":
            raise Undecodable(f"its schema is in {writer.kind}; read it as bytes")
        try:
            record = schemaless_reader(BytesIO(body), writer.schema, None)
        except Exception as error:  # fastavro has no one type for corrupt input
            raise Undecodable(f"the Avro record is corrupt ({type(error).__name__})") from None
        return to_json(record, bytes_mode="base64", inf_nan_mode="strings")

    def ask(self, frame: bytes | None) -> None:
        """For the schema that a frame names; or, without one, for the id of ours."""
        from confluent_kafka.schema_registry import Schema

        try:
            if frame is None:
                id = self._client.register_schema(SUBJECT, Schema(dumps(schemas.EVENT), "AVRO"))
                self._frame = b"\0" + id.to_bytes(4)
                self._writers[self._frame] = _Writer("AVRO", EVENT_PREFIX, schemas.EVENT)
                return
            if frame[0]:
                found = self._client.get_schema_by_guid(str(UUID(bytes=frame[1:])))
            else:
                found = self._client.get_schema(int.from_bytes(frame[1:]))
            texts = list(dict.fromkeys(self._with_references(found)))
        except Exception as error:  # the HTTP client's errors come through as they are
            if frame and getattr(error, "error_code", 0) in (40403, 40401):
                self._missing.add(frame)
            else:
                self._missing.discard(frame or b"")
                self._log.warning("the schema registry did not answer: %s", error)
            return
        try:
            self._writers[frame] = _writer_of(found.schema_type or "AVRO", texts)
        except Exception:
            self._missing.add(frame)

    def _with_references(self, schema: Any) -> Iterator[str]:
        """Each comes after those that it refers to."""
        for each in schema.references or ():
            version = self._client.get_version(each.subject, each.version)
            yield from self._with_references(version.schema)
        yield schema.schema_str

    def _split(self, value: bytes, wait: bool) -> tuple[_Writer, bytes]:
        size = _FRAME_SIZES.get(value[:1], 0)
        if not 0 < size <= len(value):
            raise Undecodable("the value does not have the registry's framing")
        if (frame := value[:size]) not in self._writers:
            self.ask(frame) if wait else self._ask_in_background(frame)
        if frame not in self._writers:
            id = UUID(bytes=frame[1:]) if frame[0] else int.from_bytes(frame[1:])
            if frame in self._missing:
                raise UnknownSchema(f"the registry has no usable schema with the id {id}")
            raise Unresolved(f"the schema registry has not answered for the id {id}")
        return self._writers[frame], value[size:]

    def _ask_in_background(self, frame: bytes | None) -> None:
        if (now := time.monotonic()) >= self._asked_at.get(frame, 0.0):
            if len(self._asked_at) > _MOST_REMEMBERED:  # junk can name any id
                self._asked_at.clear()
                self._missing.clear()
            self._asked_at[frame] = now + _ASK_AGAIN
            with suppress(RuntimeError):
                threading.Thread(target=self.ask, args=[frame], daemon=True).start()


class FramingProducer(Producer):
    def __init__(self, properties: dict[str, Any], registry: Registry) -> None:
        super().__init__(properties)
        self._registry = registry

    def produce(self, topic: str, value: Any = None, *args: Any, **kwargs: Any) -> None:
        super().produce(topic, self._registry.frame(value), *args, **kwargs)


def registry_of(settings: Settings) -> Registry | None:
    return _shared(settings.registry_config).get() if settings.schema_registry else None


def unframer(settings: Settings, wait: bool = True) -> Unframe | None:
    registry = registry_of(settings)
    return partial(registry.unframe, wait=wait) if registry else None


@cache
def _shared(config: str) -> PerProcess[Registry]:
    return PerProcess(partial(_connect, config))


def _connect(config: str) -> Registry:
    registry = Registry(loads(config))
    registry.ask(None)
    return registry


def _writer_of(kind: str, texts: list[str]) -> _Writer:
    if kind != "AVRO":
        return _Writer(kind)
    named: dict[str, Any] = {}
    parsed = [parse_schema(loads(text), named) for text in texts]
    return _Writer(kind, b"" if texts[1:] else schemas.prefix_of(loads(texts[0])), parsed[-1])


def _convert(body: bytes, writer: Any) -> bytes:
    """A producer's own version of one of our schemas, by Avro's rules for resolving them."""
    for reader, prefix in zip(_OURS, _PREFIXES, strict=True):
        if isinstance(writer, dict) and writer.get("name", "").rpartition(".")[2] == reader["name"]:
            try:
                record = schemaless_reader(BytesIO(body), writer, reader)
            except Exception as error:
                raise Undecodable(f"it does not fit {reader['name']}: {error!r:.200}") from None
            schemaless_writer(stream := BytesIO(), reader, record)
            return prefix + stream.getvalue()
    raise Undecodable("its schema is not named Event, Failure or Result")
