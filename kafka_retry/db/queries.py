"""Reading tasks and their attempts."""

from typing import Any

from sqlalchemy import Connection, inspect, select

from kafka_retry.core.errors import Unavailable
from kafka_retry.core.event import STATUSES
from kafka_retry.db.tables import attempts, tasks

Record = dict[str, Any]

_HIDDEN = {"namespace", "version"}
_TASK = [column for column in tasks.c if column.name not in _HIDDEN]
_ATTEMPT = [column for column in attempts.c if column.name not in _HIDDEN | {"task_id"}]


def require_tables(connection: Connection) -> None:
    if not inspect(connection).has_table(tasks.name):
        raise Unavailable(
            "the database has no history: run `kafka-retry sink`, or set database_url"
        )


def list_tasks(
    connection: Connection,
    namespace: str,
    *,
    status: str | None = None,
    handler: str | None = None,
    key: str | None = None,
    limit: int = 50,
) -> list[Record]:
    """The most recently changed tasks that match."""
    query = select(*_TASK).where(tasks.c.namespace == namespace)
    for column, value in (tasks.c.handler, handler), (tasks.c.key, key):
        if value is not None:
            query = query.where(column == value)
    query = query.order_by(tasks.c.updated_at.desc()).limit(limit)
    # One status at a time, since the index is in time order within each.
    found = [
        dict(row)
        for one in ([status] if status else STATUSES)
        for row in connection.execute(query.where(tasks.c.status == one)).mappings()
    ]
    return sorted(found, key=lambda task: task["updated_at"], reverse=True)[:limit]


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
