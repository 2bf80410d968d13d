"""What each page shows of one namespace, gathered from Kafka and the database."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import groupby
from math import inf
from typing import Any
from urllib.parse import urlencode

from sqlalchemy import Connection, Engine

from kafka_retry.core.control import HANDLER, LANE_RATE, PAUSE, Control
from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.core.event import FAILED, SUCCEEDED
from kafka_retry.core.filters import Filter
from kafka_retry.core.overrides import FIELDS as LIVE_FIELDS
from kafka_retry.db import database, queries, stats
from kafka_retry.operate import config
from kafka_retry.operate.status import Status, open_breakers, status
from kafka_retry.settings import Settings
from kafka_retry.web.charts import stacked
from kafka_retry.web.formats import roughly
from kafka_retry.web.lists import Backlog, Place, Which, read_backlog, read_graveyard
from kafka_retry.web.readings import Reading, Readings

_WORRYING_OVERDUE = 30.0
_MOST_OF_A_KIND = 5
_LANES_SHOWN = 10
_LONGEST_REST = 3.0  # between readings that say whether all is well
_OUTCOMES = ("good", "succeeded"), ("warn", "failed"), ("bad", "timed out or gave up")
_LATENESS = (
    ("cool", "under 25 ms"),
    ("mild", "under 1 s"),
    ("warn", "under 1 min"),
    ("bad", "later"),
)


class Namespace:
    def __init__(self, settings: Settings, readings: Readings) -> None:
        self.settings, self.name, self._readings = settings, settings.namespace, readings

    def status(self) -> Reading:
        read = partial(status, self.settings, False)
        return self._readings.get((self.name, "status"), read, longest_rest=_LONGEST_REST)

    def control(self, any_age: bool = False) -> Reading:
        read = partial(config.current, self.settings)
        return self._readings.get((self.name, "control"), read, any_age, _LONGEST_REST)

    def wait_for_control(self) -> None:
        """For a page that must have its forms at once, since they hold what was typed."""
        while self.control().loading:
            continue  # each reading waits a little, and ends with a value or an error

    def dead(self, wanted: Filter, typed: str = "", before: Place = (inf, "")) -> Reading:
        """`typed` names the filter as it was typed, since `2h` is a new time at each request."""
        read = partial(read_graveyard, self.settings, wanted, None, before)
        return self._readings.get((self.name, "dead", typed, before), read)

    def backlog(self, which: Which, start: int = 0) -> Reading:
        read = partial(read_backlog, self.settings, which, start)
        return self._readings.get((self.name, "backlog", which, start), read)

    def handler_names(self) -> list[str]:
        """To offer in a form, where an old list does no harm."""
        control = self.control(any_age=True).value or Control()
        return sorted(name for (name,) in control.all(HANDLER))

    def history[T](self, query: Callable[[Connection, str], T]) -> tuple[T | None, str]:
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
    found = [*_failures(now), *_warnings(now)] if now else []
    if dead:
        found.append(("warn", f"{_count(dead, 'dead letter')} to look at", "/dead"))
    return found


def _failures(now: Status) -> Iterator[tuple[str, str, str]]:
    if not now.workers:
        yield "bad", "No worker is running", ""
    if (late := max(tier.oldest_overdue for tier in now.tiers)) > _WORRYING_OVERDUE:
        yield "bad", f"Tasks are up to {roughly(late)} overdue", "/open?state=overdue"
    for held in now.held[:_MOST_OF_A_KIND]:
        text = f"{_count(held['tasks'], 'task')} of {held['handler']} cannot run: {held['reason']}"
        query = urlencode({"state": "held", "handler": held["handler"], "why": held["reason"]})
        yield "bad", text, f"/open?{query}"
    for each in now.consumed:
        for why in sorted({stopped["why"] for stopped in each.stopped})[:_MOST_OF_A_KIND]:
            yield "bad", f"{each.handler} has stopped reading: {why}", "/topics"
    if now.history_lost:
        yield "bad", f"{now.history_lost:,} history events expired unread", ""


def _warnings(now: Status) -> Iterator[tuple[str, str, str]]:
    breakers = {(each["handler"], each["lane"] or "") for each in now.open_breakers}
    pauses = {
        (each["handler"], each["value"].partition(" ")[2])
        for each in now.overrides
        if each["setting"] == "paused"
    }
    for sentence, places in ("The breaker of {} is open", breakers), ("{} is paused", pauses):
        for handler, its in groupby(sorted(places), key=lambda place: place[0]):
            lanes = [lane for _, lane in its]
            more = f" and {_count(len(lanes) - 1, 'other')}" * (len(lanes) > 1)
            where = f" in lane {lanes[0]}{more}" if lanes[0] else ""
            yield (
                "warn",
                sentence.format(handler) + where,
                f"/handlers?{urlencode({'name': handler})}",
            )
    for each in now.consumed:
        if each.blocked_keys:
            yield (
                "warn",
                f"{each.handler} has {_count(each.blocked_keys, 'blocked key')}",
                "/topics",
            )
    if now.sink_lag and not now.sinks:
        yield "warn", "No sink is running, so history is behind", ""


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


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
            mine = (o for o in orders if o["handler"] == scope and o["setting"] in LIVE_FIELDS)
            values |= {order["setting"]: (order["value"], source) for order in mine}
        rows.append({"name": name, "settings": values, "paused": control.is_paused(name, "")})
    return rows


def lanes(
    control: Control, handler: str, backlog: Backlog | None, asked: str
) -> list[dict[str, Any]]:
    """The one asked for, then those with an order or an open breaker, then the longest."""
    names = control.names(handler)
    counts = (
        {lane: n for (name, lane), n in backlog.lanes.items() if name == handler} if backlog else {}
    )
    broken = {each["lane"] for each in open_breakers(control) if each["handler"] == handler}
    paused = {lane for name, lane in control.all(PAUSE) if name in names}
    ordered = paused | {lane for name, lane in control.all(LANE_RATE) if name in names}
    ranked = sorted(
        filter(None, {asked, *counts, *broken, *ordered}),
        key=lambda it: (it != asked, it not in ordered, it not in broken, -counts.get(it, 0), it),
    )
    return [
        {
            "name": lane,
            "backlog": counts.get(lane, 0) if backlog else None,
            "broken": lane in broken,
            "paused": lane in paused,
            "rate": control.lane_rate(handler, lane),
        }
        for lane in ranked[: _LANES_SHOWN + len(ordered)]
    ]
