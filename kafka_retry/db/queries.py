"""Reading tasks and their attempts."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, inspect, or_, select

from kafka_retry.core.errors import Unavailable
from kafka_retry.core.event import STATUSES
from kafka_retry.core.filters import Filter
from kafka_retry.db.rows import as_stored
from kafka_retry.db.tables import attempts, tasks

Record = dict[str, Any]

_SEARCHED = 20_000
_HIDDEN = {"namespace", "version"}
_TASK = [column for column in tasks.c if column.name not in _HIDDEN]
_ATTEMPT = [column for column in attempts.c if column.name not in _HIDDEN | {"task_id"}]


def require_tables(connection: Connection) -> None:
    if not inspect(connection).has_table(tasks.name):
        raise Unavailable(
            "the database has no history: run `kafka-retry sink`, or set database_url"
        )


def list_tasks(
    connection: Connection, namespace: str, wanted: Filter, status: str | None = None
) -> list[Record]:
    """The most recently changed tasks that match."""
    query = select(*_TASK).where(tasks.c.namespace == namespace, *_conditions(wanted))
    query = query.order_by(tasks.c.updated_at.desc()).limit(wanted.limit)
    # One status at a time, since the index is in time order within each.
    found = [
        dict(row)
        for one in ([status] if status else STATUSES)
        for row in connection.execute(query.where(tasks.c.status == one)).mappings()
    ]
    return sorted(found, key=lambda task: task["updated_at"], reverse=True)[: wanted.limit]


def search(
    connection: Connection, namespace: str, wanted: Filter, status: str | None
) -> tuple[list[Record], datetime | None]:
    """A page that takes bounded time, and the `until` of the next if there may be one.

    No index finds a handler, lane or error, so those look only at so many tasks at a time.
    """
    floor = None
    if (wanted.handler or wanted.lane or wanted.error) and not (wanted.key or wanted.task_ids):
        window = _conditions(Filter(since=wanted.since, until=wanted.until))
        newest = select(tasks.c.updated_at).where(tasks.c.namespace == namespace, *window)
        edge = newest.order_by(tasks.c.updated_at.desc()).offset(_SEARCHED).limit(1)
        edges = (
            connection.scalar(edge.where(tasks.c.status == s))
            for s in ([status] if status else STATUSES)
        )
        floor = max(filter(None, edges), default=None)
    bounded = replace(wanted, since=floor.timestamp()) if floor else wanted
    found = list_tasks(connection, namespace, bounded, status)
    return found, found[-1]["updated_at"] if len(found) == wanted.limit else floor


def _conditions(wanted: Filter) -> Iterator[ColumnElement[bool]]:
    for name in "handler", "key", "lane":
        if (value := getattr(wanted, name)) is not None:
            yield tasks.c[name] == as_stored(value)
    if wanted.task_ids:
        yield tasks.c.task_id.in_(wanted.task_ids)
    if wanted.error:
        texts = tasks.c.error_type, tasks.c.error_message, tasks.c.reason
        yield or_(*(text.icontains(as_stored(wanted.error), autoescape=True) for text in texts))
    if wanted.since is not None:
        yield tasks.c.updated_at >= datetime.fromtimestamp(wanted.since, UTC)
    if wanted.until is not None:
        yield tasks.c.updated_at < datetime.fromtimestamp(wanted.until, UTC)


def find_task(connection: Connection, namespace: str, task_id: str) -> Record | None:
    """A task, with its attempts and other changes in order under `history`."""
    query = select(*_TASK).where(tasks.c.namespace == namespace, tasks.c.task_id == task_id)
    if not (task := connection.execute(query).mappings().first()):
        return None
    rows = connection.execute(
        select(*_ATTEMPT)
        .where(attempts.c.namespace == namespace, attempts.c.task_id == task_id)
        .order_by(attempts.c.generation, attempts.c.started_at)
    )
    return {**task, "history": [dict(row) for row in rows.mappings()]}
