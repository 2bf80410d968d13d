"""Headers repeat what routing needs, so that a waiting record is never decoded. All are text."""

from math import isfinite
from typing import Final

from kafka_retry.core.event import Event

Headers = dict[str, bytes | None]

TASK_ID: Final = "task_id"
HANDLER: Final = "handler"
GENERATION: Final = "generation"
DUE_AT: Final = "due_at"
FIRST_APPENDED_AT: Final = "first_appended_at"  # by the broker's clock; set by the first hop
WAKE_AT: Final = "wake_at"  # set by Hold, and then decides tier and readiness
HELD_SINCE: Final = "held_since"  # since when no worker has had the code to run it


def headers_of(event: Event) -> Headers:
    return {
        TASK_ID: event["task_id"].encode(),
        HANDLER: event["handler"].encode(),
        GENERATION: b"%d" % event["generation"],
        DUE_AT: write_time(event["due_at"]),
    }


def write_time(time: float) -> bytes:
    return b"%a" % time  # exact, so that the header and the event never disagree


def read_time(headers: Headers, name: str) -> float | None:
    try:
        time = float(headers.get(name) or b"")
    except ValueError:
        return None
    return time if isfinite(time) else None


def read_text(headers: Headers, name: str) -> str:
    return (headers.get(name) or b"").decode(errors="replace")
