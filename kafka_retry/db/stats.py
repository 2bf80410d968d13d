"""Counts of attempts by minute and by hour, so that charts never scan history.

Unlike the tables they are not exact: a batch that is applied twice is counted twice.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, delete, func, select

from kafka_retry.core.event import MAX_NAME_LENGTH, Event
from kafka_retry.db.rows import Row, as_stored
from kafka_retry.db.tables import stats

MINUTE, HOUR = 60, 3600
LATENESS_BOUNDS = 0.025, 1.0, 60.0
LAST_NUMBER = 6  # which also counts all later attempts

_KEPT = {MINUTE: 2 * HOUR, HOUR: 48 * HOUR}


def stat_rows(namespace: str, events: Iterable[Event]) -> list[Row]:
    by_minute = Counter(
        (
            event["at"] // MINUTE,
            event["handler"],
            event["attempt"],
            event["outcome"],
            -1 if event["actor"] else bisect_left(LATENESS_BOUNDS, event["lateness"]),
        )
        for event in events
        if event["outcome"]
    )
    rows: Counter[Row] = Counter()
    for (minute, handler, number, outcome, late), count in by_minute.items():
        name = as_stored(handler[:MAX_NAME_LENGTH])
        for span in _KEPT:
            start = int(minute) * MINUTE // span * span
            rows[namespace, span, start, name, min(number, LAST_NUMBER), outcome, late] += count
    return [(*key, count) for key, count in sorted(rows.items())]


def totals(connection: Connection, namespace: str, span: int, since: float, *by: str) -> list[Any]:
    """Rows of the `by` columns and a count."""
    columns = [stats.c[name] for name in by]
    recent = stats.c.namespace == namespace, stats.c.span == span, stats.c.start >= since
    query = select(*columns, func.sum(stats.c.attempts)).where(*recent).group_by(*columns)
    return [(*row[:-1], int(row[-1])) for row in connection.execute(query)]


def prune_stats(connection: Connection, namespace: str, now: float) -> None:
    for span, kept in _KEPT.items():
        old = stats.c.namespace == namespace, stats.c.span == span, stats.c.start < now - kept
        connection.execute(delete(stats).where(*old))
