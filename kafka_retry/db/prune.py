"""Deletes old history, in batches small enough to hold no lock for long."""

from datetime import UTC, datetime

from sqlalchemy import Engine, delete, select

from kafka_retry.core.event import FINISHED
from kafka_retry.db.database import transaction
from kafka_retry.db.tables import attempts, refused, tasks

_BATCH = 2000


def prune_some(engine: Engine, namespace: str, before: float) -> int:
    """Tasks that finished before that time, with their attempts. Never open or dead ones."""
    old = select(tasks.c.task_id).where(
        tasks.c.namespace == namespace,
        tasks.c.status.in_(FINISHED),
        tasks.c.updated_at < datetime.fromtimestamp(before, UTC),
    )
    with transaction(engine) as connection:
        ids = connection.scalars(old.limit(_BATCH)).all()
        for table in (tasks, attempts, refused) if ids else ():
            theirs = table.c.namespace == namespace, table.c.task_id.in_(ids)
            connection.execute(delete(table).where(*theirs))
    return len(ids)
