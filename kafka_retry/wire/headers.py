"""Headers repeat what routing needs, so that a waiting record is never decoded.

All are text. Times are whole microseconds since the Unix epoch.
"""

from collections.abc import Callable
from typing import Any, Final

from kafka_retry.core.event import MAX_TIME, Event

Headers = dict[str, bytes | None]

TASK_ID: Final = "task_id"
HANDLER: Final = "handler"
LANE: Final = "lane"
GENERATION: Final = "generation"
DUE_AT: Final = "due_at"
FIRST_APPENDED_AT: Final = "first_appended_at"  # by the broker's clock; set by the first hop
SENT_AT: Final = "sent_at"  # by its writer's clock, if that was well after the event
WAKE_AT: Final = "wake_at"  # set by Hold, and then decides tier and readiness
HELD_SINCE: Final = "held_since"  # since when no worker has had the code to run it
HELD_BECAUSE: Final = "held_because"
SCHEMA_ID: Final = "__value_schema_id"  # from Confluent's serializers, and not text
# On a history record that only adds to a task's story, such as a copy of its caller's. It is not
# counted, and does not bring back a task that has been pruned.
AGAIN: Final = "again"


def headers_of(event: Event) -> Headers:
    headers: Headers = {HANDLER: event["handler"].encode(), DUE_AT: write_time(event["due_at"])}
    if event["lane"]:
        headers[LANE] = event["lane"].encode()
    return headers


def identity_of(event: Event) -> Headers:
    """For a record whose value may not be readable by whoever comes next."""
    return {TASK_ID: event["task_id"].encode(), GENERATION: b"%d" % event["generation"]}


def write_time(time: float) -> bytes:
    """Whole microseconds, rounded up, so that a header is never earlier than its event."""
    micros = round(time * 1e6)
    return b"%d" % (micros if micros / 1e6 >= time else micros + 1)


def read_time(headers: Headers, name: str) -> float | None:
    try:
        time = int(headers.get(name) or b"") / 1e6
    except ValueError, OverflowError:
        return None
    return time if 0 <= time < MAX_TIME else None


def headers_in(record: Any) -> Headers:
    return dict(header_list(record))


def header_list(record: Any) -> list[tuple[str, bytes | None]]:
    try:
        return record.headers() or []
    except UnicodeError, SystemError:  # a name that is not UTF-8, which the client cannot give
        return []


def framed(value: bytes | None, headers: Headers) -> bytes | None:
    """With the registry's frame in front, if its producer put that in a header."""
    frame = headers.get(SCHEMA_ID)
    return frame + value if frame and value is not None else value


def trace_in(header: Callable[[str], str | None]) -> dict[str, str]:
    """W3C's trace context, for an event's `extra`."""
    return {name: text[:512] for name in ("traceparent", "tracestate") if (text := header(name))}


def read_text(headers: Headers, name: str) -> str:
    return (headers.get(name) or b"").decode(errors="replace")
