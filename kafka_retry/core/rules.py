"""Rules say when a task is next due. Each is written as text; docs/rules.md has the forms."""

import math
import re
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from kafka_retry.core.durations import parse_duration
from kafka_retry.core.errors import ConfigError

MAX_RULE_LENGTH = 1000
MAX_RETRIES = 1_000_000


@dataclass(frozen=True)
class Rule(ABC):
    text: str  # complete: it means the same under any settings
    retries: int

    @abstractmethod
    def due(self, step: int, now: float, task_id: str) -> float:
        """When retry number `step`, counted from 0, is due after a failure at `now`."""


@dataclass(frozen=True)
class Intervals(Rule):
    delays: tuple[float, ...]

    def due(self, step: int, now: float, task_id: str) -> float:
        return now + self.delays[min(step, len(self.delays) - 1)]  # a live setting can add retries


@dataclass(frozen=True)
class Exponential(Rule):
    first: float
    cap: float
    factor: float
    jitter: float

    def due(self, step: int, now: float, task_id: str) -> float:
        capped = step * math.log(self.factor) >= math.log(self.cap / self.first)
        delay = self.cap if capped else self.first * self.factor**step
        # From the task, not a generator, so that any process computes the same time.
        chance = zlib.crc32(f"{step}{task_id}".encode()) / 2**32
        return now + delay * (1 - self.jitter * chance)


@dataclass(frozen=True)
class Calendar(Rule):
    cron: str
    zone: ZoneInfo
    second: int  # not a sixth field of `cron`, with which cronsim passes over a skipped hour

    def due(self, step: int, now: float, task_id: str) -> float:
        # In the repeated hour of a clock change, the next wall time can lie in the past.
        times = CronSim(self.cron, datetime.fromtimestamp(now - self.second, self.zone))
        return next(due for time in times if (due := time.timestamp() + self.second) > now)


@lru_cache(maxsize=1024)
def parse_rule(text: str, zone: str | None = None) -> Rule:
    """The rule that `text` describes. `zone` serves time-of-day rules that name none."""
    try:
        if not isinstance(text, str):
            raise ValueError("write it as text, such as '10s,30s,5m'")
        if len(text) > MAX_RULE_LENGTH:
            raise ValueError(f"it is longer than {MAX_RULE_LENGTH} characters")
        return _parse(" ".join(text.split()), zone)
    except (ValueError, CronSimError) as error:
        raise ConfigError(f"bad rule {text!r:.80}: {error}") from None


def parse_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise ValueError(f"{name!r:.60} is not a time zone such as 'Europe/Berlin'") from None


def _parse(text: str, zone: str | None) -> Rule:
    form, _, rest = text.partition(" ")
    if text == "none":
        return Intervals(text, 0, ())
    if form == "exponential":
        return _exponential(text, rest)
    if form == "cron":
        cron, options = _options(rest, "retries", "zone")
        if len(cron.split()) != 5:
            raise ValueError("cron takes five fields, as in 'cron 0 9 * * MON-FRI retries=3'")
        return _calendar(f"cron {cron}", cron, options, zone)
    if form.startswith("onTime"):
        daily, options = _options(text, "zone")
        match = re.fullmatch(r"onTime-([01]?[0-9]|2[0-3]):([0-5][0-9]):([0-5][0-9])-(.+)", daily)
        if not match:
            raise ValueError("write onTime-HH:MM:SS-RETRIES, as in 'onTime-23:59:59-3'")
        hour, minute, second, retries = match.groups()
        cron = f"{minute} {hour} * * *"
        return _calendar(daily, cron, options | {"retries": retries}, zone, int(second))
    unit = "s" if text.startswith("onInterval-") else ""
    parts = text.removeprefix("onInterval-").split(",")
    return Intervals(text, len(parts), tuple(parse_duration(p.strip() + unit) for p in parts))


def _exponential(text: str, rest: str) -> Rule:
    start, options = _options(rest, "cap", "retries", "factor", "jitter")
    if not start or "cap" not in options:
        raise ValueError("write it as in 'exponential 1s cap=5m retries=10'")
    first, cap = parse_duration(start), parse_duration(options["cap"])
    factor, jitter = float(options.get("factor", 2)), float(options.get("jitter", 0.2))
    if not 0 < first <= cap:
        raise ValueError("the first delay must be above 0s and no longer than the cap")
    if not 1 <= factor <= 100:
        raise ValueError("factor must be from 1 to 100")
    if not 0 <= jitter <= 1:
        raise ValueError("jitter must be from 0 to 1")
    return Exponential(text, _retries(options), first, cap, factor, jitter)


def _calendar(
    head: str, cron: str, options: dict[str, str], default_zone: str | None, second: int = 0
) -> Rule:
    name = options.get("zone", default_zone)
    if not name:
        raise ValueError("it needs a time zone: add zone=Europe/Berlin, or set `timezone`")
    zone, retries = parse_zone(name), _retries(options)
    if next(CronSim(cron, datetime(2000, 1, 1, tzinfo=zone)), None) is None:
        raise ValueError("no date matches it")
    count = f" retries={retries}" if head.startswith("cron") else ""
    return Calendar(f"{head}{count} zone={name}", retries, cron, zone, second)


def _options(text: str, *known: str) -> tuple[str, dict[str, str]]:
    """The plain words of `text`, and its `name=value` ones."""
    words = text.split()
    options = dict(word.split("=", 1) for word in words if "=" in word)
    if unknown := sorted(options.keys() - known):
        raise ValueError(f"unknown option {unknown[0]!r}; it takes {', '.join(known)}")
    return " ".join(word for word in words if "=" not in word), options


def _retries(options: dict[str, str]) -> int:
    count = options.get("retries", "")
    if not count.isdecimal() or int(count) > MAX_RETRIES:
        raise ValueError(f"it needs a number of retries from 0 to {MAX_RETRIES}, as in retries=3")
    return int(count)
