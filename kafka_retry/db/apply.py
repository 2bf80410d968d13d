"""Applies history to the tables. An event that the database refuses is set aside."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from sqlalchemy import Connection, Engine, exc, insert, select

from kafka_retry.core.errors import Unavailable
from kafka_retry.core.event import FAILED, MAX_MESSAGE_LENGTH, Event, clip, new_task
from kafka_retry.db import tables
from kafka_retry.db.database import transaction
from kafka_retry.db.rows import as_stored, attempt_rows, task_rows
from kafka_retry.db.stats import stat_rows
from kafka_retry.db.upsert import upsert
from kafka_retry.keyring import Keyring
from kafka_retry.observe.logs import log
from kafka_retry.wire.codec import encode
from kafka_retry.wire.ids import new_id

# Errors that say nothing of the row: a deadlock, a lock, a timeout, or no disk or memory.
_BUSY_SQLSTATES = "40", "53", "55P03", "57"
_BUSY_MYSQL_CODES = 1021, 1114, 1205, 1213
_BUSY_SQLITE_CODES = "SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR"
_IDS_A_QUERY = 2000


def apply(engine: Engine, namespace: str, events: Sequence[Event], counted: bool = True) -> int:
    """Write events to the tables. Returns how many were refused; an outage raises."""
    # One event alone is tried twice, in case an outage ended just before the probe.
    for _ in range(2 if len(events) == 1 else 1):
        try:
            with transaction(engine) as connection:
                _write(connection, namespace, events, counted)
            return 0
        except Unavailable as error:
            if not _is_the_rows_fault(engine, namespace, error.__cause__):
                raise
            why: Exception = error
        except (ValueError, OverflowError, OSError) as error:  # a time that no calendar has
            why = error
    if len(events) == 1:
        _set_aside(engine, namespace, events[0], why)
        return 1
    half = len(events) // 2
    return sum(apply(engine, namespace, part, counted) for part in (events[:half], events[half:]))


def apply_batch(
    engine: Engine, namespace: str, events: Sequence[Event], again: Sequence[Event], prunes: bool
) -> int:
    """`again` are the events with that header."""
    refused = apply(engine, namespace, events) if events else 0
    if prunes and again:
        again = _of_known_tasks(engine, namespace, again)
    return refused + (apply(engine, namespace, again, counted=False) if again else 0)


def _of_known_tasks(engine: Engine, namespace: str, events: Sequence[Event]) -> list[Event]:
    """Without those whose tasks have been pruned, which would come back as waiting."""
    ids, column = sorted({event["task_id"] for event in events}), tables.tasks.c.task_id
    known: set[str] = set()
    with transaction(engine) as connection:
        for start in range(0, len(ids), _IDS_A_QUERY):
            some = (
                tables.tasks.c.namespace == namespace,
                column.in_(ids[start : start + _IDS_A_QUERY]),
            )
            known.update(connection.scalars(select(column).where(*some)))
    return [event for event in events if event["task_id"] in known]


def _write(connection: Connection, namespace: str, events: Sequence[Event], counted: bool) -> None:
    upsert(connection, tables.tasks, task_rows(namespace, events))
    attempts, stacks = attempt_rows(namespace, events)
    upsert(connection, tables.stacks, stacks)
    upsert(connection, tables.attempts, attempts)
    upsert(connection, tables.stats, stat_rows(namespace, events) if counted else [])


def _is_the_rows_fault(engine: Engine, namespace: str, error: BaseException | None) -> bool:
    """No list of errors is complete, since a trigger can raise any. So an ordinary event is tried,
    and rolled back: if the database takes that, it is not down."""
    cause = getattr(error, "orig", None)
    if isinstance(error, exc.DataError | exc.IntegrityError) or "CONSTRAINT" in str(cause):
        return True
    if (
        (getattr(cause, "sqlstate", None) or "").startswith(_BUSY_SQLSTATES)
        or getattr(cause, "sqlite_errorname", "").startswith(_BUSY_SQLITE_CODES)
        or next(iter(getattr(cause, "args", ())), None) in _BUSY_MYSQL_CODES
    ):
        return False
    probe = new_task(new_id(), "probe", "", "{}", time.time()) | {"outcome": FAILED}
    with suppress(Unavailable), transaction(engine) as connection:
        _write(connection, namespace, [probe | {"started_at": probe["at"]}], counted=True)
        connection.rollback()
        return True
    return False


def _set_aside(engine: Engine, namespace: str, event: Event, why: Exception) -> None:
    log.error("an event of task %s cannot be stored: %s", event["task_id"], why)
    row = {
        "namespace": namespace,
        "task_id": event["task_id"],
        "event_id": as_stored(clip(event["event_id"], 36)),
        "refused_at": datetime.now(UTC),
        "error": as_stored(clip(str(why), MAX_MESSAGE_LENGTH)),
    }
    clear = event.copy()
    clear.pop("sealed", None)
    for value in encode(clear, Keyring(None, False)), None:  # its size may be what was refused
        with suppress(Unavailable), transaction(engine) as connection:
            connection.execute(insert(tables.refused).values(row | {"event": value}))
            return
