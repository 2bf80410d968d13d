"""Applies a batch of events to the tables, leaving out only those that the database refuses."""

from collections.abc import Sequence

from sqlalchemy import Engine, exc

from kafka_retry.core.errors import Unavailable
from kafka_retry.core.event import Event
from kafka_retry.db import tables
from kafka_retry.db.database import transaction
from kafka_retry.db.rows import attempt_rows, task_rows
from kafka_retry.db.stats import stat_rows
from kafka_retry.db.upsert import upsert
from kafka_retry.observe.logs import log


def apply(engine: Engine, namespace: str, events: Sequence[Event], counted: bool = True) -> int:
    """Write events to the tables. Returns how many the database would not accept."""
    try:
        rows = task_rows(namespace, events), attempt_rows(namespace, events)
        counts = stat_rows(namespace, events) if counted else []
        with transaction(engine) as connection:
            upsert(connection, tables.tasks, rows[0])
            upsert(connection, tables.attempts, rows[1])
            upsert(connection, tables.stats, counts)
        return 0
    except Unavailable as error:
        if not _is_bad_row(error.__cause__):
            raise
        why: Exception = error
    except (ValueError, OverflowError, OSError) as error:  # a time that no calendar has
        why = error
    if len(events) == 1:
        log.error("an event of task %s cannot be stored: %s", events[0]["task_id"], why)
        return 1
    half = len(events) // 2
    return sum(apply(engine, namespace, part, counted) for part in (events[:half], events[half:]))


def _is_bad_row(error: BaseException | None) -> bool:
    """Any other error is an outage, to be waited out."""
    failed_check = "CONSTRAINT" in str(getattr(error, "orig", "")).upper()  # MySQL's is operational
    return failed_check or isinstance(error, exc.DataError | exc.IntegrityError)
