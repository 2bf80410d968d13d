"""Durations as people write them. Inside the package they are seconds, and times are Unix time."""

import re
from datetime import timedelta

Duration = str | timedelta

MAX_DELAY = 366 * 86400.0

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PART = r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?(ms|s|m|h|d) ?"
_WHOLE = re.compile(f"(?:{_PART}){{1,5}}")
_UNIT_WORDS = re.compile(r"(?<=[0-9 /])(?:(s)ec(?:ond)?|(m)in(?:ute)?|(h)(?:ou)?r|(d)ay)s?\b")


def parse_duration(duration: object) -> float:
    """Seconds in a `timedelta` or in text such as `250ms` or `1h30m`, from 0 to a year."""
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str) and _WHOLE.fullmatch(duration.strip()):
        seconds = sum(float(n) * _UNITS[unit] for n, unit in re.findall(_PART, duration))
    else:
        raise ValueError(
            f"{duration!r:.60} is not a duration: give a unit (ms, s, m, h or d), as in '30s'"
        )
    if not 0 <= seconds <= MAX_DELAY:
        raise ValueError(f"the duration '{duration}' is not between 0s and 366d")
    return seconds


def format_duration(seconds: float) -> str:
    """The duration in the largest unit that divides it."""
    millis = round(seconds * 1000)
    for unit, size in _UNITS.items():
        count, rest = divmod(millis, round(size * 1000))
        if count and not rest:
            return f"{count}{unit}"
    return "0s"


def with_short_units(text: str) -> str:
    """`90 minutes` as `90 m`, and `10/sec` as `10/s`."""
    return _UNIT_WORDS.sub(lambda match: match[match.lastindex or 0], text)
