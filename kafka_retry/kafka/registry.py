"""Confluent Schema Registry's framing, swapped for the single-object one at the clients' edge."""

import threading
import time
from contextlib import suppress
from functools import cache, partial
from io import BytesIO
from json import dumps, loads
from typing import Any

from confluent_kafka import Producer
from fastavro import schemaless_reader, schemaless_writer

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
_ASK_AGAIN = 1.0
_MOST_REMEMBERED = 10_000


class Registry:
    def __init__(self, config: dict[str, Any]) -> None:
        try:
            from confluent_kafka.schema_registry import SchemaRegistryClient

            self._client = SchemaRegistryClient({"timeout": 3, "max.retries": 0} | config)
        except ImportError:
            raise ConfigError("schema_registry needs the `registry` extra installed") from None
        except (ValueError, TypeError) as error:
            raise ConfigError(f"bad setting schema_registry: {error}") from None
        self._frame: bytes | None = None
        self._writers: dict[int, tuple[bytes, Any]] = {}  # each id's prefix and schema
        self._missing: set[int] = set()
        self._asked_at: dict[int | None, float] = {}
        self._log = Throttled()

    def frame(self, value: bytes | None) -> bytes | None:
        """Until the registry has answered, events keep the other framing, which we also read."""
        if not (value and value.startswith(EVENT_PREFIX)):
            return value
        if not self._frame:
            self._ask_in_background(None)
        return self._frame + value[len(EVENT_PREFIX) :] if self._frame else value

    def unframe(self, value: bytes, wait: bool) -> bytes:
        if len(value) <= 5:
            raise Undecodable("the value is too short for the registry's framing")
        if (id := int.from_bytes(value[1:5])) not in self._writers:
            self.ask(id) if wait else self._ask_in_background(id)
        if id not in self._writers:
            if id in self._missing:
                raise UnknownSchema(f"the registry has no Avro schema with the id {id}")
            raise Unresolved(f"the schema registry has not answered for the id {id}")
        prefix, writer = self._writers[id]
        return prefix + value[5:] if prefix in _PREFIXES else _convert(value[5:], writer)

    def ask(self, id: int | None) -> None:
        """For a schema; or, without an id, for the id of ours."""
        from confluent_kafka.schema_registry import Schema

        try:
            if id is None:
                ours = self._client.register_schema(SUBJECT, Schema(dumps(schemas.EVENT), "AVRO"))
                self._writers[ours] = EVENT_PREFIX, schemas.EVENT
                self._frame = b"\0" + ours.to_bytes(4)
                return
            text = self._client.get_schema(id).schema_str
        except Exception as error:  # the HTTP client's errors come through as they are
            if id is not None and getattr(error, "error_code", 0) in (40403, 40401):
                self._missing.add(id)
            else:
                self._missing.discard(id)
                self._log.warning("the schema registry did not answer: %s", error)
            return
        try:
            self._writers[id] = schemas.prefix_of(writer := loads(text or "")), writer
        except Exception:  # Protobuf, say
            self._missing.add(id)

    def _ask_in_background(self, id: int | None) -> None:
        if (now := time.monotonic()) >= self._asked_at.get(id, 0.0):
            if len(self._asked_at) > _MOST_REMEMBERED:  # junk can name any id
                self._asked_at.clear()
                self._missing.clear()
            self._asked_at[id] = now + _ASK_AGAIN
            with suppress(RuntimeError):
                threading.Thread(target=self.ask, args=[id], daemon=True).start()


class FramingProducer(Producer):
    def __init__(self, properties: dict[str, Any], registry: Registry) -> None:
        super().__init__(properties)
        self._registry = registry

    def produce(self, topic: str, value: Any = None, *args: Any, **kwargs: Any) -> None:
        super().produce(topic, self._registry.frame(value), *args, **kwargs)


def registry_of(settings: Settings) -> Registry | None:
    config = settings.schema_registry
    return _shared(dumps(config, sort_keys=True)).get() if config else None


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


def _convert(body: bytes, writer: Any) -> bytes:
    """A producer's own version of one of our schemas, by Avro's rules for resolving them."""
    for reader, prefix in zip(_OURS, _PREFIXES, strict=True):
        if isinstance(writer, dict) and writer["name"].rpartition(".")[2] == reader["name"]:
            try:
                record = schemaless_reader(BytesIO(body), writer, reader)
            except Exception as error:
                raise Undecodable(f"it does not fit {reader['name']}: {error!r:.200}") from None
            schemaless_writer(stream := BytesIO(), reader, record)
            return prefix + stream.getvalue()
    raise Undecodable("its schema is not named Event, Failure or Result")
