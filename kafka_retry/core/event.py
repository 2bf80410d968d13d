"""The one record that the system passes around. schemas/event.avsc describes each field."""

from typing import Any, Final, NamedTuple, NotRequired, TypedDict
from zlib import crc32

# Kinds: what became of the task.
SUBMITTED: Final = "submitted"
RETRYING: Final = "retrying"
SUCCEEDED: Final = "succeeded"
DEAD: Final = "dead"
REPLAYED: Final = "replayed"
RUN_NOW: Final = "run_now"
CANCELLED: Final = "cancelled"
DISCARDED: Final = "discarded"
RUNNING: Final = "running"  # a lease
RESULT: Final = "result"  # which ends a lease
REPUBLISHED: Final = "republished"  # a success, unless its consumer hands it over again
MERGED: Final = "merged"  # into another task
ABSORBED: Final = "absorbed"  # the same, as that other task's history shows it
HELD: Final = "held"  # a note that no worker can run it yet
REVEALED: Final = "revealed"  # a note that somebody has read its hidden error
KEY_NOTE: Final = "key_note"  # not a task: how a direct call of a `unique` handler ended

# Outcomes, with SUCCEEDED: how an attempt ended. An event that reports no attempt has none.
FAILED: Final = "failed"  # also the kind of a failure to which no rule has been applied yet
TIMED_OUT: Final = "timed_out"
GAVE_UP: Final = "gave_up"
NOT_RETRYABLE: Final = "not_retryable"
UNKNOWN: Final = "unknown"

# Statuses: where a task stands. The others are the kinds of the same name.
WAITING: Final = "waiting"
FINISHED = SUCCEEDED, CANCELLED, DISCARDED, MERGED, REPUBLISHED
STATUSES = WAITING, RUNNING, DEAD, *FINISHED

# The actor of an event whose history write nobody waited for.
CALLER: Final = "caller"

# In the `extra` of the history of a replay that repaired the arguments.
ARGUMENTS_BEFORE: Final = "arguments_before"

# In a task's `extra`: how its arguments were passed, and the types that hints would not restore.
POSITIONS: Final = "arguments.positions"
TYPES: Final = "arguments.types"
# In a task's `extra`, once its handler has worked out its key: any second key that cancels it.
OTHER_KEY: Final = "key.other"
# In a repaired task's `extra`, until then: the key that it had.
KEY_BEFORE_REPAIR: Final = "key.before_repair"
# In a task's `extra`: whether `raw` is the value of its `record` argument, or that is null.
RAW_IS_RECORD: Final = "raw.record"
# In the `extra` of a consumed record's task: the id of its key's row, while it has a place there.
ORDER: Final = "order.key"
# In a task's `extra`: the text of an error that may quote a secret, and that its `raw` has one.
HIDDEN_ERROR: Final = "error.hidden"
RAW_IS_SECRET: Final = "raw.secret"
# In a result's `extra`: its lease went to the outbox, and so may arrive after it.
LEASE_IN_OUTBOX: Final = "lease.in_outbox"
# In the `extra` of a `failed` event: an outcome other than that, and a delay in seconds.
OUTCOME: Final = "failure.outcome"
RETRY_AFTER: Final = "failure.retry_after"

# Which kinds outrank which.
_FOR_GOOD = {SUCCEEDED: 2, CANCELLED: 1}
_FOR_ITS_GENERATION = {MERGED: 3, DISCARDED: 2, DEAD: 1}

# How a traceback starts, and what stands between those of an error and its causes.
TRACEBACK_START: Final = "Traceback (most recent call last):\n"
LED_TO: Final = "\nThat led to:\n\n"

MASK: Final = "**********"  # in the place of a secret

MAX_NAME_LENGTH = 200
MAX_KEY_LENGTH = 255
MAX_MESSAGE_LENGTH = 2000
MAX_TRACEBACK_LENGTH = 8000
MAX_TIME = 2.0**37  # in the year 6325: every database can store it
MAX_EVENT_BYTES = 1_040_000  # just under Kafka's default limit
MAX_ARGUMENT_BYTES = 900_000  # which leaves room for diagnostics


class Sealed(NamedTuple):
    """Of an event that was read encrypted."""

    task_id: str
    boxes: dict[str, bytes]  # by field
    opened: dict[str, Any] | None  # the same as they were read; none without the key


class Event(TypedDict):
    """A plain dict, because that is what the Avro library reads and writes fastest."""

    task_id: str
    handler: str
    key: str
    lane: str
    created_at: float
    event_id: str
    kind: str
    at: float
    generation: int
    attempt: int
    step: int
    due_at: float
    rule: str
    deadline: float
    lease_until: float
    arguments: str
    secrets: str
    raw: bytes
    started_at: float
    duration: float
    lateness: float
    outcome: str
    error_type: str
    error_message: str
    traceback: str
    host: str
    reason: str
    actor: str
    extra: dict[str, str]
    sealed: NotRequired[Sealed]


def new_task(task_id: str, handler: str, key: str, arguments: str, now: float) -> Event:
    """A task that has not run yet, and is due now."""
    return {
        "task_id": task_id,
        "handler": handler,
        "key": key,
        "lane": "",
        "created_at": now,
        "event_id": task_id,
        "kind": SUBMITTED,
        "at": now,
        "generation": 0,
        "attempt": 0,
        "step": 0,
        "due_at": now,
        "rule": "",
        "deadline": 0.0,
        "lease_until": 0.0,
        "arguments": arguments,
        "secrets": "",
        "raw": b"",
        "started_at": 0.0,
        "duration": 0.0,
        "lateness": 0.0,
        "outcome": "",
        "error_type": "",
        "error_message": "",
        "traceback": "",
        "host": "",
        "reason": "",
        "actor": "",
        "extra": {},
    }


def is_task(event: Event) -> bool:
    """For a record among the tasks. The others are only word of one."""
    return event["kind"] not in (RESULT, KEY_NOTE, DISCARDED)


def is_locked(event: Event) -> bool:
    """Whether its payload is blank, for want of the key. It is written on as it was read."""
    return "sealed" in event and event["sealed"].opened is None


def without_payload(event: Event) -> Event:
    """For a note about a task."""
    note = event | {
        "arguments": "",
        "secrets": "",
        "raw": b"",
        "error_message": "",
        "traceback": "",
    }
    note["extra"] = {name: text for name, text in event["extra"].items() if name == ORDER}
    note.pop("sealed", None)
    return note


def hide_error(event: Event) -> None:
    """For an error that was described by somebody who did not know of the task's secrets."""
    if (
        text := whole_error(event["error_message"], event["traceback"])
    ) and HIDDEN_ERROR not in event["extra"]:
        event["extra"] = event["extra"] | {HIDDEN_ERROR: text}
        event["error_message"], event["traceback"] = MASK, ""


def whole_error(message: str, traceback: str) -> str:
    return f"{message[:MAX_MESSAGE_LENGTH]}\n{traceback[-MAX_TRACEBACK_LENGTH:]}".strip()


def status_of(event: Event) -> str:
    return event["kind"] if event["kind"] in STATUSES else WAITING


def version_of(event: Event) -> int:
    """A task is as its event with the highest version says. Success beats everything."""
    if (kind := event["kind"]) in (ABSORBED, HELD, REVEALED):
        return -1
    return (
        _FOR_GOOD.get(kind, 0) << 61
        | min(event["generation"], 2**15 - 1) << 46
        | _FOR_ITS_GENERATION.get(kind, 0) << 44
        | min(max(event["attempt"] - (kind == REPUBLISHED), 0), 2**26 - 1) << 18
        | (kind in (RUNNING, REPUBLISHED)) << 17
        | crc32(event["event_id"].encode()) >> 15  # settles a tie between repeated runs
    )


def clip(text: str, limit: int) -> str:
    """At most `limit` characters, without the lone surrogates that UTF-8 cannot hold."""
    text = text[:limit]
    return text if text.isascii() else text.encode(errors="replace").decode()
