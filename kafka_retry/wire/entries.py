"""Entries of the control topic, whose keys and values are JSON."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from typing import Any

from kafka_retry.core.control import CANCEL, CANCEL_BEFORE, KEY_PARTS, SUPERSEDE, Entry, Key
from kafka_retry.core.tiers import Topics
from kafka_retry.settings import Settings
from kafka_retry.wire.records import Record, Write, append_time

Change = tuple[Key, Entry | None]


def put(topics: Topics, key: Key, value: Any, by: str, **more: object) -> Write:
    entry = json.dumps({"value": value, "by": by} | more).encode()
    return Write(topics.control, entry, json.dumps(key).encode())


def put_cancel(
    settings: Settings, handler: str, key: str, reason: str, by: str, before: float | None = None
) -> Write:
    """For the tasks with this key that are stored by the time that this is, or by `before`."""
    keyring, more = settings.keyring, dict[str, object](before=before) if before else {}
    if key and keyring.encrypts:  # whoever cancels may not know that the key is a secret
        more["box"] = b64encode(keyring.encrypt(key.encode(), CANCEL.encode())).decode()
        key = keyring.token(key)
    name = (CANCEL_BEFORE, handler, key, repr(before)) if before else (CANCEL, handler, key)
    return put(settings.topics, name, reason, by, **more)


def remove(topics: Topics, key: Key) -> Write:
    return Write(topics.control, None, json.dumps(key).encode())


def read_entry(key: bytes | None, value: bytes | None, at: float) -> Change | None:
    """None for a record that is not an entry, which must not stop a worker."""
    try:
        kind, *about = json.loads(key or b"")
        name = tuple(map(str, (kind, *about)))
        if len(about) != KEY_PARTS[kind]:
            return None
        if value is None:
            return name, None
        entry = json.loads(value)
        meaning = int(entry["value"]) if kind == SUPERSEDE else entry["value"]
        before, box = float(entry.get("before", "inf")), b64decode(entry.get("box", ""))
        return name, Entry(meaning, str(entry["by"]), at, before, box)
    except ValueError, TypeError, KeyError, OverflowError, RecursionError:
        return None


def changes_in(records: Iterable[Record]) -> Iterator[Change]:
    return filter(None, (read_entry(r.key(), r.value(), append_time(r)) for r in records))
