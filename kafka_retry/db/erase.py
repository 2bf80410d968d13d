"""Finding and deleting one person's rows."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime

from sqlalchemy import Connection, Engine, delete, select

from kafka_retry.core.filters import Filter
from kafka_retry.db.database import transaction
from kafka_retry.db.queries import conditions
from kafka_retry.db.rows import as_stored
from kafka_retry.db.tables import attempts, claims, outbox, refused, tasks

_PART = 1000


def find(connection: Connection, namespace: str, wanted: Filter) -> set[str]:
    ours, query = tasks.c.namespace == namespace, select(tasks.c.task_id)
    ids = set(connection.scalars(query.where(ours, *conditions(wanted))))
    if wanted.text:  # which a repair may have taken out
        had_it = attempts.c.arguments_before.regexp_match(as_stored(wanted.text_pattern))
        repaired = select(attempts.c.task_id).where(attempts.c.namespace == namespace, had_it)
        others = conditions(Filter(wanted.handler, aliases=wanted.aliases))
        ids.update(connection.scalars(query.where(ours, tasks.c.task_id.in_(repaired), *others)))
    return ids


def delete_tasks(engine: Engine, namespace: str, ids: Collection[str], made_by: float) -> None:
    """A task that was made later, under the same id, is another task."""
    for part in _parts(ids):
        with transaction(engine) as connection:
            later = tasks.c.created_at > datetime.fromtimestamp(made_by, UTC)
            theirs = tasks.c.namespace == namespace, tasks.c.task_id.in_(part)
            spared = set(connection.scalars(select(tasks.c.task_id).where(*theirs, later)))
            for table in tasks, attempts, refused, claims:
                where = table.c.namespace == namespace, table.c.task_id.in_({*part} - spared)
                connection.execute(delete(table).where(*where))


def delete_claims(engine: Engine, namespace: str, wanted: Filter) -> None:
    """A direct call leaves a row with its key, and no task."""
    where = [claims.c.namespace == namespace, claims.c.key.in_(map(as_stored, wanted.keys))]
    where += [claims.c.handler.in_(wanted.handlers)] * bool(wanted.handler)
    with transaction(engine) as connection:
        connection.execute(delete(claims).where(*where))


def outbox_values(engine: Engine, namespace: str) -> Iterator[tuple[int, bytes | None]]:
    query = select(outbox.c.id, outbox.c.record_value).where(outbox.c.namespace == namespace)
    with transaction(engine) as connection:
        yield from connection.execute(query.execution_options(yield_per=_PART))


def delete_from_outbox(engine: Engine, ids: Collection[int]) -> None:
    for part in _parts(ids):
        with transaction(engine) as connection:
            connection.execute(delete(outbox).where(outbox.c.id.in_(part)))


def _parts(ids: Collection[str] | Collection[int]) -> Iterator[list[str | int]]:
    in_order: list[str | int] = sorted(ids)
    return (in_order[start : start + _PART] for start in range(0, len(in_order), _PART))
