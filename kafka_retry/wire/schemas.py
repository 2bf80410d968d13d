"""The published schemas, and how the two small ones stand for whole events."""

import json
from collections.abc import Callable
from importlib.resources import files
from typing import Any, NamedTuple

from fastavro import parse_schema
from fastavro.schema import fingerprint, to_parsing_canonical_form

from kafka_retry.core.event import FAILED, RESULT, Event, new_task
from kafka_retry.core.keys import stored_key
from kafka_retry.core.leases import Token

MARKER = b"\xc3\x01"  # of Avro's single-object encoding


def load(name: str) -> Any:
    return json.loads((files("kafka_retry") / f"schemas/{name}.avsc").read_bytes())


def prefix_of(schema: Any) -> bytes:
    return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


class Small(NamedTuple):
    schema: Any
    expand: Callable[[dict[str, Any]], Event]


def _from_failure(record: dict[str, Any]) -> Event:
    event = new_task(
        record["task_id"], record["handler"], stored_key(record["key"]), record["arguments"], 0.0
    )
    if record["error_type"] or record["error_message"]:
        event["kind"] = FAILED
        event["error_type"], event["error_message"] = record["error_type"], record["error_message"]
    return event


def _from_result(record: dict[str, Any]) -> Event:
    token = Token.parse(record["token"])
    event = new_task(token.task_id, "", "", "", 0.0)
    event["kind"], event["generation"], event["attempt"] = RESULT, token.generation, token.attempt
    event["extra"] = token.extra
    event["outcome"], event["error_message"] = record["outcome"], record["error_message"]
    return event


EVENT = load("event")
EVENT_PREFIX = prefix_of(EVENT)
ENCRYPTED = load("encrypted")
ENCRYPTED_PREFIX = prefix_of(ENCRYPTED)
FAILURE_PREFIX = prefix_of(load("failure"))
SMALL = {
    prefix_of(load(name)): Small(parse_schema(load(name)), expand)
    for name, expand in {"failure": _from_failure, "result": _from_result}.items()
}
