"""Which tasks an operation is about."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from functools import cached_property
from math import inf
from string import punctuation
from typing import Any, Self
from uuid import UUID

from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import OTHER_KEY, RAW_IS_SECRET, Event
from kafka_retry.core.keys import spellings
from kafka_retry.core.times import parse_time

_SPECIAL_CASES = {
    "\N{GREEK SMALL LETTER SIGMA}": {"\N{GREEK SMALL LETTER FINAL SIGMA}"},
    "i": {"\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "\N{LATIN SMALL LETTER DOTLESS I}"},
}
# A word with a digit or an @ in it, unless it is an HTTP status.
_PARTICULAR = re.compile(
    r"((?:http|status|code)\W{1,3}[1-5][0-9][0-9]\b)|(?<![\w@.-])(?=[\w@.-]*[0-9@])[\w@.-]+",
    re.IGNORECASE,
)
_MOST_OF_A_MESSAGE = 160


class BadField(ConfigError):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@dataclass(frozen=True)
class Filter:
    handler: str | None = None
    key: str | None = None
    lane: str | None = None
    task_ids: frozenset[str] = frozenset()
    error: str | None = None  # a part of the error's type or text, or of the reason, in any case
    since: float | None = None  # of the task's last change, which for a dead letter is its death
    until: float | None = None
    limit: int | None = None
    created_before: float | None = None
    cause: str | None = None  # exactly, as `cause_of` gives it
    aliases: tuple[str, ...] = ()  # the handler's other names
    text: str | None = None  # whole words of the arguments, in any case
    more_keys: frozenset[str] = frozenset()  # spellings of the key
    frozen: frozenset[str] | None = None  # the only ones, each as `version_name` gives it

    @cached_property
    def handlers(self) -> set[str]:
        return set() if self.handler is None else {self.handler, *self.aliases}

    @cached_property
    def keys(self) -> set[str]:
        return set() if self.key is None else spellings(self.key) | self.more_keys

    @cached_property
    def error_pattern(self) -> str:
        """As a regular expression that Python and every database read alike.

        It spells out each letter's cases, since a database may know only those of ASCII. And it
        takes the text as tables show it: with its lines joined, and perhaps cut short.
        """
        words = (self.error or "").removesuffix("\N{HORIZONTAL ELLIPSIS}").split()
        return "\\s+".join("".join(map(_in_any_case, word)) for word in words)

    @cached_property
    def text_pattern(self) -> str:
        """The same, for JSON with or without escapes. It must not find 42 in 142, which would
        erase the wrong person."""
        letters = "".join(map(_in_json, self.text or ""))
        return f"(^|[^0-9A-Za-z]|\\\\[nrt]){letters}([^0-9A-Za-z]|$)"

    def finds_text(self, *texts: str) -> bool:
        return not self.text or any(re.search(self.text_pattern, each) for each in texts)

    def frozen_to(self, events: Iterable[Event]) -> Self:
        """Just these, as they are now: not one that comes to match later, or that dies again."""
        return replace(self, frozen=frozenset(map(version_name, events)))

    def matches(self, event: Event) -> bool:
        return (
            (self.handler is None or event["handler"] in self.handlers)
            and (self.key is None or not self.keys.isdisjoint(_keys_of(event)))
            and self.lane in (None, event["lane"])
            and (not self.task_ids or event["task_id"] in self.task_ids)
            and (self.since is None or event["at"] >= self.since)
            and (self.until is None or event["at"] < self.until)
            and (self.created_before is None or event["created_at"] <= self.created_before)
            and (self.frozen is None or version_name(event) in self.frozen)
            and (self.cause is None or self.cause == cause_of(event))
            and (not self.error or bool(re.search(self.error_pattern, _error_text(event))))
            and (not self.text or self.finds_text(event["arguments"], _value_text(event)))
        )


def parse_filter(
    texts: Mapping[str, str | None],
    task_ids: Iterable[str] = (),
    limit: int | None = None,
    zone: tzinfo | None = None,
) -> Filter:
    """From what a person typed, in a command or on a page. Spaces in a key or a lane count."""
    given: dict[str, Any] = {
        name: text if name in ("key", "lane", "cause") else text.strip()
        for name, text in texts.items()
        if text is not None
    }
    now, field = datetime.now(zone), ""
    try:
        for field in filter(given.__contains__, ("since", "until")):
            given[field] = parse_time(given[field], now)
        if given.get("since", -inf) >= given.get("until", inf):
            raise ConfigError("`since` must be earlier than `until`")
        field = "id"
        return Filter(task_ids=frozenset(map(parse_task_id, task_ids)), limit=limit, **given)
    except ConfigError as error:
        raise BadField(field, str(error)) from None


def version_name(event: Mapping[str, Any]) -> str:
    return f"{event['task_id']}.{event['generation']}"


def parse_task_id(text: str) -> str:
    try:
        return str(UUID(text.strip()))
    except ValueError:
        raise ConfigError(f"{text!r:.60} is not a task id, which is a UUID") from None


def cause_of(dead: Event) -> str:
    """What dead letters are grouped by: the error, without its ids and numbers."""
    kind, text = dead["error_type"], dead["error_message"] if dead["error_type"] else dead["reason"]
    line = " ".join(text[: 4 * _MOST_OF_A_MESSAGE].replace("\0", " ").split())
    pattern = _PARTICULAR.sub(lambda match: match[1] or "#", line)[:_MOST_OF_A_MESSAGE].rstrip()
    return ": ".join(filter(None, (kind, pattern)))


def _keys_of(event: Event) -> tuple[str, str | None]:
    return event["key"], event["extra"].get(OTHER_KEY) or None


def _in_any_case(letter: str) -> str:
    forms = {letter, letter.lower(), letter.upper(), letter.upper().lower(), letter.title()}
    forms |= _SPECIAL_CASES.get(letter.lower(), set())
    if len(forms) > 1:
        return f"({'|'.join(sorted(forms))})"
    return f"\\{letter}" if letter in punctuation else letter


def _in_json(letter: str) -> str:
    cases = {each for each in (letter, letter.lower(), letter.upper()) if len(each) == 1}
    escapes = {json.dumps(each)[1:-1] for each in cases} - cases | (
        {"\\/"} if letter == "/" else set()
    )
    forms = ["".join(map(_in_any_case, form)) for form in (letter, *sorted(escapes))]
    return f"({'|'.join(forms)})" if escapes else forms[0]


def _value_text(event: Event) -> str:
    return "" if RAW_IS_SECRET in event["extra"] else event["raw"].decode(errors="replace")


def _error_text(event: Event) -> str:
    return f"{event['error_type']}: {event['error_message']}\n{event['reason']}"
