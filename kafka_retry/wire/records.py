"""The Kafka records that an event becomes."""

import base64
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from kafka_retry.core.bookmarks import handler_id
from kafka_retry.core.control import ERASED, Entry
from kafka_retry.core.decide import close
from kafka_retry.core.event import (
    ABSORBED,
    CALLER,
    CANCELLED,
    DEAD,
    FAILED,
    FINISHED,
    HELD,
    KEY_NOTE,
    MAX_EVENT_BYTES,
    MAX_NAME_LENGTH,
    MERGED,
    REPLAYED,
    RETRYING,
    RUN_NOW,
    SUBMITTED,
    Event,
    is_locked,
    new_task,
    without_payload,
)
from kafka_retry.keyring import Keyring
from kafka_retry.settings import Settings
from kafka_retry.wire.codec import (
    Undecodable,
    Unframe,
    decode,
    encode,
    encode_both,
    handler_of_failure,
)
from kafka_retry.wire.headers import (
    FIRST_APPENDED_AT,
    GENERATION,
    HANDLER,
    SENT_AT,
    TASK_ID,
    Headers,
    framed,
    headers_of,
    identity_of,
    read_text,
    read_time,
    trace_in,
    write_time,
)
from kafka_retry.wire.ids import derived_id, is_uuid, new_id
from kafka_retry.wire.public import for_history
from kafka_retry.wire.schemas import FAILURE_PREFIX
from kafka_retry.wire.sealing import without_boxes

_ORIGIN, _RAW_KEY, _RAW_IS_NULL = "origin", "raw.key", "raw.null"
_WORTH_LEAVING_OUT = 500
_SENT_AT_ONCE = 0.5


class Record(Protocol):
    """The part of confluent-kafka's `Message` that we read."""

    def topic(self) -> Any: ...
    def partition(self) -> Any: ...
    def offset(self) -> Any: ...
    def timestamp(self) -> tuple[int, int]: ...
    def leader_epoch(self) -> int | None: ...
    def key(self) -> bytes | None: ...
    def value(self) -> bytes | None: ...
    def headers(self) -> Any: ...


def append_time(record: Record) -> float:
    return record.timestamp()[1] / 1000


@dataclass(slots=True)
class Write:
    topic: str
    value: bytes | None
    key: bytes | None = None
    headers: Headers | None = None
    partition: int = -1  # any


def writes_for(event: Event, settings: Settings, now: float) -> tuple[Write, ...]:
    """The record that carries the task on, unless it is finished, and then its history."""
    kind, topics, keyring = event["kind"], settings.topics, settings.keyring
    # A retry has no use for the last traceback, unless it may die with no further attempt, or is
    # to stand in for its caller's history.
    is_needed = kind != RETRYING or event["deadline"] or event["actor"]
    if is_needed or len(event["traceback"]) < _WORTH_LEAVING_OUT:
        whole = value = encode(event, keyring)
    else:
        whole, value = encode_both(event, keyring)
    history = history_write(event, settings, whole)
    if kind in FINISHED:
        return (history,)
    headers = headers_of(event)
    if now > event["at"] + _SENT_AT_ONCE:
        headers[SENT_AT] = write_time(now)
    if kind not in (DEAD, REPLAYED, RUN_NOW):
        return Write(topics.for_wait(event["due_at"] - now), value, None, headers), history
    headers |= identity_of(event)
    if kind == DEAD:
        # With the generation, so that a replay's tombstone cannot erase a quick second death.
        key = f"{event['task_id']}:{event['generation']}".encode()
        return Write(topics.dlt, value, key, headers), history
    if (junk := junk_in(event)) and not (keyring.encrypts or is_locked(event)):
        return Write(topics.replay, *junk, headers), history
    return Write(topics.replay, value, None, headers), history


def junk_in(event: Event) -> tuple[bytes | None, bytes | None] | None:
    """The value and the key of the record that it stands for, if that was not an event."""
    if _ORIGIN not in (extra := event["extra"]):
        return None
    key = base64.b64decode(extra[_RAW_KEY]) if _RAW_KEY in extra else None
    return None if _RAW_IS_NULL in extra else event["raw"], key


def handler_id_of(record: Record, headers: Headers) -> int:
    """0 if that is not plain to see. Every version must give the same, since bookmarks go by it."""
    name = headers.get(HANDLER)
    if name is None and (value := record.value() or b"").startswith(FAILURE_PREFIX):
        name = handler_of_failure(value)
    return handler_id(name or b"")


def read_task(
    value: bytes | None,
    headers: Headers,
    appended_at: float,
    keyring: Keyring,
    unframe: Unframe | None,
) -> Event:
    """A record's task. A new one is dated by the broker's clock, as the markers are."""
    task = decode(framed(value, headers), keyring, unframe)
    if task["actor"] == CALLER or task["kind"] in (SUBMITTED, FAILED):
        task["created_at"] = read_time(headers, FIRST_APPENDED_AT) or appended_at
        if "traceparent" in headers:
            task["extra"] = task["extra"] | trace_in(partial(read_text, headers))
    return task


def merging(task: Event, holder: str, now: float) -> tuple[Event, Event]:
    """The end of a task that another stands in for, and the note in that one's history."""
    event_id = derived_id(task["task_id"], task["generation"], MERGED)
    merged = close(task, MERGED, "", f"merged into task {holder}", event_id, now)
    failure = f": {task['error_type']}" if task["error_type"] else ""
    absorbed = close(task, ABSORBED, "", f"task {task['task_id']}{failure}", event_id, now)
    return merged, absorbed | {"task_id": holder}


def key_note(handler: str, key: str, outcome: str, since: float, now: float) -> Event:
    """Its arguments fit no handler, so a worker that does not know this kind runs nothing."""
    note = new_task(new_id(), handler, key, "[]", now)
    return note | {"kind": KEY_NOTE, "outcome": outcome, "started_at": since, "actor": CALLER}


def hold_note(task: Event, reason: str, now: float) -> Event:
    """Without the arguments or the error: only its handler knows which parts are secret."""
    event_id = derived_id(task["task_id"], task["generation"], task["attempt"], HELD)
    return close(without_payload(task), HELD, "", reason, event_id, now)


def cancellation(task: Event, marker: Entry, now: float) -> Event:
    """Whoever writes it, it has the same id, so history shows it once."""
    event_id = derived_id(task["task_id"], CANCELLED)
    if marker.value == ERASED:
        task = without_payload(task) | {"key": "", "lane": ""}
    return close(task, CANCELLED, marker.by, str(marker.value or ""), event_id, now)


def history_write(event: Event, settings: Settings, value: bytes | None = None) -> Write:
    """`value` is the event as it has been encoded already, to save doing so again."""
    shown = for_history(event, settings.history_headers)
    value = value if value and shown is event else encode(shown, settings.keyring)
    return Write(settings.topics.history, value, event["task_id"].encode())


def wrap_junk(record: Write, origin: str, now: float) -> Event:
    """A task that holds an undecodable record. Its replay sends the same key and value again."""
    headers = record.headers or {}
    task_id, generation = read_text(headers, TASK_ID), read_text(headers, GENERATION)
    handler = read_text(headers, HANDLER)[:MAX_NAME_LENGTH]
    task = new_task(task_id if is_uuid(task_id) else derived_id(origin), handler, "", "", now)
    task["generation"] = int(generation) if generation.isdecimal() and len(generation) < 9 else 0
    task["raw"] = framed(record.value, headers) or b""
    task["extra"][_ORIGIN] = origin
    if record.key is not None:
        task["extra"][_RAW_KEY] = base64.b64encode(record.key).decode()
    if record.value is None:
        task["extra"][_RAW_IS_NULL] = "true"
    return task


def without_diagnostics(write: Write) -> Write:
    """A record that was refused for its size loses its error text, not its task."""
    try:
        event = decode(write.value)
    except Undecodable:
        return write
    event["traceback"] = event["error_message"] = ""
    event = without_boxes(event, "traceback", "error_message")
    if len(write.value or b"") > 2 * MAX_EVENT_BYTES:
        event["reason"] += clip_junk(event)
    return replace(write, value=encode(event, Keyring(None, False)))


def clip_junk(event: Event) -> str:
    """For junk that got in only by its compression. Returns what to add to its reason."""
    event["raw"] = event["raw"][:MAX_EVENT_BYTES]
    event["extra"] = {_ORIGIN: event["extra"].get(_ORIGIN, "")}
    return "; only the start of its value could be kept"
