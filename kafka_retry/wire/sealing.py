"""Encrypting an event's payload, field by field. Handler, key and lane stay readable."""

import json
from typing import Any, cast

from kafka_retry.core.event import (
    ARGUMENTS_BEFORE,
    HIDDEN_ERROR,
    KEY_BEFORE_REPAIR,
    MASK,
    OTHER_KEY,
    TYPES,
    Event,
    Sealed,
)
from kafka_retry.core.keys import SECRET
from kafka_retry.keyring import Keyring, key_id_in

# The last two are not fields of an event. One is the digest of a secret key, which could be
# reversed, and the other holds those entries of `extra` that tell of the payload.
BOXES = "arguments", "error_message", "traceback", "secrets", "raw", "secret_key", "private"
PRIVATE = frozenset((ARGUMENTS_BEFORE, HIDDEN_ERROR, KEY_BEFORE_REPAIR, OTHER_KEY, TYPES))

_NO_BOXES = dict.fromkeys(BOXES, b"")
_BLANK = dict.fromkeys(BOXES[:4], "") | {"raw": b""}
_CONTEXTS = {name: f"/{name}".encode() for name in BOXES}


def seal(event: Event, keyring: Keyring) -> dict[str, Any]:
    """As the encrypted schema has it. A field that has not changed keeps its box."""
    record: dict[str, Any] = {**event, **_NO_BOXES}
    task_id, boxes, opened = event.get("sealed") or ("", {}, {})
    if opened is None:
        return record | boxes
    plain: dict[str, Any] = {name: value for name in _BLANK if (value := event[name])}  # type: ignore[literal-required]
    if event["key"].startswith(SECRET):
        plain["secret_key"], record["key"] = event["key"], MASK
    if private := {name: text for name, text in event["extra"].items() if text and name in PRIVATE}:
        plain["private"] = json.dumps(private)
        record["extra"] = {
            name: text for name, text in event["extra"].items() if name not in private
        }
    is_the_same_task, id = task_id == event["task_id"], event["task_id"].encode()
    for name, value in plain.items():
        if is_the_same_task and opened.get(name) == value and keyring.is_current(boxes[name]):
            record[name] = boxes[name]
        else:
            data = value if name == "raw" else value.encode()
            record[name] = keyring.encrypt(data, id + _CONTEXTS[name])
    return record


def unseal(record: dict[str, Any], keyring: Keyring | None) -> Event:
    """It takes the record for its own. Unless every box opens, the event is locked."""
    boxes = {name: box for name in BOXES if (box := record.pop(name))}
    opened = _open(boxes, record["task_id"].encode(), keyring)
    record |= _BLANK
    if opened:
        record |= opened
        record["key"] = record.pop("secret_key", record["key"])
        if "private" in opened:
            record["extra"] = record["extra"] | json.loads(record.pop("private"))
    record["sealed"] = Sealed(record["task_id"], boxes, opened)
    return cast(Event, record)


def without_boxes(event: Event, *names: str) -> Event:
    """For a locked event, whose fields cannot be blanked in the usual way."""
    if not (sealed := event.get("sealed")) or sealed.opened is not None:
        return event
    kept = {name: box for name, box in sealed.boxes.items() if name not in names}
    return {**event, "sealed": sealed._replace(boxes=kept)}


def key_ids(event: Event) -> set[str]:
    return set(map(key_id_in, event["sealed"].boxes.values())) if "sealed" in event else set()


def why_locked(event: Event) -> str:
    return f"it cannot be decrypted; it needs the key {', '.join(sorted(key_ids(event)))}"


def _open(boxes: dict[str, bytes], id: bytes, keyring: Keyring | None) -> dict[str, Any] | None:
    opened: dict[str, Any] = {}
    for name, box in boxes.items():
        if not keyring or (data := keyring.decrypt(box, id + _CONTEXTS[name])) is None:
            return None
        opened[name] = data if name == "raw" else data.decode(errors="replace")
    return opened
