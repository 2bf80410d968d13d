"""A traceback as a stack, which is stored once, and the messages that differ each time.

The view `kafka_retry_attempts` puts them together again.
"""

import re
from hashlib import blake2b
from typing import NamedTuple

from kafka_retry.core.event import LED_TO, TRACEBACK_START

CAUSES = 3  # columns for messages other than the attempt's own

_PLACES = [f"{{{{{number}}}}}" for number in range(CAUSES + 1)]
_ERROR_LINE = re.compile(r"\n[^ \n]+: ")


class Split(NamedTuple):
    whole: str | None  # if it could not be split
    stack: str | None
    causes: list[str | None]


def split(traceback: str, message: str) -> Split:
    messages, parts = [message], []
    for part in traceback.split(LED_TO):
        is_ours = part.startswith(TRACEBACK_START) and part.endswith("\n")
        if not (is_ours and (line := _ERROR_LINE.search(part))):
            break
        if (text := part[line.end() : -1]) not in messages:
            messages.append(text)
        if len(messages) > CAUSES + 1:
            break
        parts.append(f"{part[: line.end()]}{_PLACES[messages.index(text)]}\n")
    else:
        if not _has_place(traceback):
            causes: list[str | None] = [*messages[1:], *[None] * CAUSES]
            return Split(None, LED_TO.join(parts), causes[:CAUSES])
    return Split(traceback or None, None, [None] * CAUSES)


def _has_place(text: str) -> bool:
    return "{{" in text and any(place in text for place in _PLACES)


def stack_id(stack: str) -> int:
    return int.from_bytes(blake2b(stack.encode(), digest_size=8).digest(), signed=True)
