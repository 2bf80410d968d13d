"""The settings that can be changed while everything runs, and what each accepts."""

import re
from collections.abc import Callable
from typing import Any

from kafka_retry.core.durations import parse_duration, with_short_units
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.rules import MAX_RETRIES, parse_rule


def short_rate(text: str) -> str:
    """`30 per minute` as `30/m`, which is how a rate is stored."""
    return with_short_units(re.sub(r" *(/| per | an? ) *", "/", text.strip().lower()[:60]))


def parse_rate(text: object) -> float:
    """A second's share of `200`, `200/s`, `30/m` or `10/5m`."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)(?:/(.+))?", short_rate(str(text)))
    if match and float(match[1]) > 0:
        period = match[2] or "s"
        if seconds := parse_duration(period if period[0].isdigit() else f"1{period}"):
            return float(match[1]) / seconds
    raise ValueError(f"{text!r:.60} is not a rate above zero, such as '200/s' or '30/m'")


def _count(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= most):
            raise ValueError(f"{text!r:.60} is not a whole number from 1 to {most:,}")
        return int(text)

    return parse


def _choice(**meanings: Any) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        if text.lower() not in meanings:
            raise ValueError(f"{text!r:.60} is not one of {', '.join(meanings)}")
        return meanings[text.lower()]

    return parse


def _timeout(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise ValueError("it must be above zero")
    return seconds


FIELDS: dict[str, Callable[[str], Any]] = {
    "rule": parse_rule,
    "attempts": _count(MAX_RETRIES + 1),
    "timeout": _timeout,
    "concurrency": _count(100_000),
    "rate": parse_rate,
    "retries": _choice(local="local", kafka="kafka"),
    "enabled": _choice(on=True, off=False, true=True, false=False),
}


def check_field(field: str) -> None:
    if field not in FIELDS:
        raise ConfigError(f"{field!r:.60} is not a live setting; use one of {', '.join(FIELDS)}")


def parse_override(field: str, text: str) -> Any:
    check_field(field)
    try:
        return FIELDS[field](text)
    except ValueError as error:
        raise ConfigError(f"bad {field}: {error}") from None
