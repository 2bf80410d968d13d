"""Times as people type them."""

import re
from datetime import datetime, time, timedelta

from kafka_retry.core.durations import parse_duration, with_short_units
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import MAX_TIME

_DAYS_BACK = {"today": 0, "yesterday": 1}


def parse_time(text: str, now: datetime) -> float:
    """`2h`, `90 minutes ago`, `03:15`, `yesterday 23:00 UTC`, or ISO 8601.

    One that names no zone is in `now`'s, or local if that is naive.
    """
    try:
        return min(max(_moment(" ".join(text.lower().split()), now), 0), MAX_TIME)
    except ValueError, OverflowError:
        raise ConfigError(
            f"{text!r:.60} is not a time: write it as in 2h, 03:15, yesterday or 2027-01-31 03:15"
        ) from None


def _moment(typed: str, now: datetime) -> float:
    day, _, rest = typed.partition(" ")
    if typed == "now":
        return now.timestamp()
    if re.match(r"[0-9]{4}-", typed):
        moment = datetime.fromisoformat(_as_iso(typed))
        return moment.replace(tzinfo=moment.tzinfo or now.tzinfo).timestamp()
    if day in _DAYS_BACK:
        return _at(rest or "0:00", now, _DAYS_BACK[day]).timestamp()
    if re.match(r"[0-9]{1,2}:", typed):  # the last time that the clock showed it
        today = _at(typed, now, 0).timestamp()
        return today if today <= now.timestamp() else _at(typed, now, 1).timestamp()
    short = with_short_units(typed.removesuffix(" ago")).lstrip("-")
    weeks = re.fullmatch(r"([0-9]{1,2}) ?w(eeks?)?", short)
    return now.timestamp() - parse_duration(f"{7 * int(weeks[1])}d" if weeks else short)


def _at(typed: str, now: datetime, days_back: int) -> datetime:
    clock = time.fromisoformat(_as_iso(typed if typed[2:3] == ":" else f"0{typed}"))
    there = now.astimezone(clock.tzinfo) if clock.tzinfo else now
    return datetime.combine(there.date() - timedelta(days_back), clock, there.tzinfo)


def _as_iso(typed: str) -> str:
    return re.sub(r" ?(UTC|GMT|Z)$| (?=[+-])", lambda match: "Z" * bool(match[1]), typed.upper())
