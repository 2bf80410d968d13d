"""What each page shows of one namespace, gathered from Kafka and the database."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from heapq import heappush, heappushpop
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine

from kafka_retry.core.control import HANDLER, PAUSE, Control
from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.core.event import FAILED, SUCCEEDED
from kafka_retry.core.filters import Filter
from kafka_retry.db import database, queries, stats
from kafka_retry.operate import config, dead_letters
from kafka_retry.operate.status import Status, status
from kafka_retry.settings import Settings
from kafka_retry.web.background import Reading, Readings
from kafka_retry.web.charts import stacked
from kafka_retry.web.formats import roughly

T = TypeVar("T")

PAGE = 50

_WORRYING_OVERDUE = 30.0
_HELD_SHOWN = 5
_OUTCOMES = ("good", "succeeded"), ("warn", "failed"), ("bad", "timed out or gave up")
_LATENESS = (
    ("cool", "under 25 ms"),
    ("mild", "under 1 s"),
    ("warn", "under 1 min"),
    ("bad", "later"),
)


@dataclass
class Graveyard:
    groups: list[dead_letters.Group]
    newest: list[dict[str, Any]]

    @property
    def total(self) -> int:
        return sum(group.count for group in self.groups)


class Namespace:
    def __init__(self, settings: Settings, readings: Readings) -> None:
        self.settings, self.name, self._readings = settings, settings.namespace, readings

    def status(self) -> Reading:
        return self._readings.get((self.name, "status"), partial(status, self.settings, False))

    def control(self) -> Reading:
        return self._readings.get((self.name, "control"), partial(config.current, self.settings))

    def dead(self, wanted: Filter, typed: object = None, wait: bool = True) -> Reading:
        """`typed` names the filter as it was typed, since `2h` is a new time at each request."""
        read = partial(self._read_dead, wanted)
        return self._readings.get((self.name, "dead", typed or wanted), read, wait)

    def history(self, query: Callable[[Connection, str], T]) -> tuple[T | None, str]:
        """Its result, or why there is none."""
        try:
            with database.transaction(self._engine) as connection:
                queries.require_tables(connection)
                return query(connection, self.name), ""
        except (Unavailable, ConfigError) as error:
            return None, str(error).removeprefix("database: ")

    @cached_property
    def _engine(self) -> Engine:
        return database.connect(self.settings.database_url)

    def _read_dead(self, wanted: Filter) -> Graveyard:
        newest: list[tuple[float, int, Any]] = []

        def remembered() -> Any:
            for order, letter in enumerate(dead_letters.dead_letters(self.settings, wanted)):
                entry = letter.event["at"], order, letter.event
                heappush(newest, entry) if len(newest) < PAGE else heappushpop(newest, entry)
                yield letter

        groups = dead_letters.summarise(remembered())
        return Graveyard(
            groups, [dead_letters.as_record(e) for *_, e in sorted(newest, reverse=True)]
        )


def activity(by_day: bool, connection: Connection, namespace: str) -> dict[str, Any]:
    span, columns = (stats.HOUR, 24) if by_day else (stats.MINUTE, 60)
    last = int(time.time()) // span * span
    starts = list(range(last - (columns - 1) * span, last + 1, span))
    totals = partial(stats.totals, connection, namespace, span, starts[0])
    rows = totals("start", "outcome", "late")
    styles = {SUCCEEDED: "good", FAILED: "warn"}
    attempts: Counter[str] = Counter()
    failures: Counter[str] = Counter()
    for handler, outcome, count in totals("handler", "outcome"):
        attempts[handler] += count
        failures[handler] += count * (outcome != SUCCEEDED)
    return {
        "outcomes": stacked(
            ((s, styles.get(o, "bad"), n) for s, o, _, n in rows), _OUTCOMES, starts
        ),
        "lateness": stacked(
            ((s, _LATENESS[k][0], n) for s, _, k, n in rows if k >= 0), _LATENESS, starts
        ),
        "failing": [(name, n, n / attempts[name]) for name, n in failures.most_common(6) if n],
        "attempts": attempts.total(),
    }


def troubles(now: Status | None, dead: int | None) -> list[tuple[str, str, str]]:
    """What is wrong, the worst first: a style, a sentence, and the page to go to."""
    found = []
    if now:
        if not now.workers:
            found.append(("bad", "No worker is running", ""))
        if (late := max(tier.oldest_overdue for tier in now.tiers)) > _WORRYING_OVERDUE:
            found.append(("bad", f"Tasks are up to {roughly(late)} overdue", ""))
        for held in now.held[:_HELD_SHOWN]:
            tasks = f"{held['tasks']:,} task{'s' * (held['tasks'] != 1)} of {held['handler']}"
            found.append(("bad", f"{tasks} cannot run: {held['reason']}", "/tasks?status=held"))
        for each in now.consumed:
            for why in sorted({stopped["why"] for stopped in each.stopped})[:_HELD_SHOWN]:
                found.append(("bad", f"{each.handler} has stopped reading: {why}", ""))
        if now.history_lost:
            found.append(("bad", f"{now.history_lost:,} history events expired unread", ""))
        for name in sorted({breaker["handler"] for breaker in now.open_breakers}):
            found.append(("warn", f"The breaker of {name} is open", "/handlers"))
        for name in sorted({o["handler"] for o in now.overrides if o["setting"] == "paused"}):
            found.append(("warn", f"{name} is paused", "/handlers"))
        for each in now.consumed:
            if keys := each.blocked_keys:
                text = f"{each.handler} has {keys:,} blocked key{'s' * (keys != 1)}"
                found.append(("warn", text, "/topics"))
        if now.sink_lag and not now.sinks:
            found.append(("warn", "No sink is running, so history is behind", ""))
    if dead:
        found.append(("warn", f"{dead:,} dead letter{'s' * (dead != 1)} to look at", "/dead"))
    return found


def success_by_number(connection: Connection, namespace: str) -> dict[str, list[tuple[int, int]]]:
    """For each handler, over a day: the successes and the attempts with each number."""
    table: dict[str, list[tuple[int, int]]] = defaultdict(lambda: [(0, 0)] * stats.LAST_NUMBER)
    since = time.time() - 24 * stats.HOUR
    rows = stats.totals(connection, namespace, stats.HOUR, since, "handler", "number", "outcome")
    for handler, number, outcome, count in rows:
        good, made = table[handler][number - 1]
        table[handler][number - 1] = good + count * (outcome == SUCCEEDED), made + count
    return dict(table)


def handlers(control: Control, seen: list[str]) -> list[dict[str, Any]]:
    """Each handler's settings in force, with where each comes from."""
    declared = {name: entry.value for (name,), entry in control.all(HANDLER).items()}
    orders = config.overrides(control)
    renamed, rows = [control.names(name)[0] for name in seen], []
    for name in sorted({*declared, *renamed, *(o["handler"] for o in orders)} - {None, ""}):
        values = {field: tuple(pair) for field, pair in declared.get(name, {}).items()}
        for scope, source in (None, "live, for the namespace"), (name, "live"):
            mine = (o for o in orders if o["handler"] == scope and o["setting"] != "paused")
            values |= {order["setting"]: (order["value"], source) for order in mine}
        pauses = [lane for handler, lane in control.all(PAUSE) if handler in control.names(name)]
        rows.append({"name": name, "settings": values, "pauses": sorted(pauses)})
    return rows
