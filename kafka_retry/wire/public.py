"""What may be shown of an event: in history, in reports, and by commands."""

import json
from collections.abc import Collection
from typing import Any

from kafka_retry.core.event import (
    ARGUMENTS_BEFORE,
    HIDDEN_ERROR,
    MASK,
    RAW_IS_RECORD,
    Event,
    is_locked,
)
from kafka_retry.wire.sealing import PRIVATE, without_boxes

_NOT_FOR_HISTORY = PRIVATE - {ARGUMENTS_BEFORE}


def for_history(event: Event, shown_headers: Collection[str]) -> Event:
    """The very same event, if it has nothing to leave out."""
    extra = event["extra"]
    if "sealed" in event and is_locked(event):  # whose headers the sink will mask
        return without_boxes(event, "secrets", "raw", "private")
    if not (event["secrets"] or event["raw"] or HIDDEN_ERROR in extra or RAW_IS_RECORD in extra):
        return event
    kept = {name: text for name, text in extra.items() if name not in _NOT_FOR_HISTORY}
    arguments = shown_arguments(event, shown_headers)
    return event | {"arguments": arguments, "secrets": "", "raw": b"", "extra": kept}


def shown_arguments(event: Event, shown_headers: Collection[str] = ()) -> str:
    """A record's headers often hold credentials, so only listed ones keep their values."""
    arguments = event["arguments"]
    if RAW_IS_RECORD not in event["extra"] or '"headers":[]' in arguments:
        return arguments
    listed = {name.lower() for name in shown_headers}
    try:
        whole: Any = json.loads(arguments)
        record = whole["record"]
        record["headers"] = [[n, v if n.lower() in listed else MASK] for n, v in record["headers"]]
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return ""
    return json.dumps(whole, separators=(",", ":"), ensure_ascii=False)
