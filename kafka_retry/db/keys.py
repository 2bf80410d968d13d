"""The key table: one row for each key of a `unique` handler, changed in batches."""

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Connection, Engine, delete, or_, select

from kafka_retry.core.holders import CLOSED, Answer, Request, Row
from kafka_retry.core.keys import with_digest
from kafka_retry.db.blinding import Blind
from kafka_retry.db.database import locking, transaction
from kafka_retry.db.rows import as_stored
from kafka_retry.db.tables import claims, identity
from kafka_retry.db.upsert import replace_all

Name = tuple[str, str]  # a handler, and a key as its column has it

_COLUMNS = [claims.c[name] for name in Row._fields]


def apply(
    engine: Engine, namespace: str, requests: Sequence[Request], now: float, blind: Blind = str
) -> list[Answer]:
    """In one transaction, and in their order."""
    names = [(request.names[0], _column(blind(request.key))) for request in requests]
    with locking(engine) as connection:
        # Missing rows are made first, and all are locked in one order. Locking a row that is not
        # there would lock a gap on MySQL, where two such transactions deadlock.
        _write(connection, namespace, dict.fromkeys(names, Row(until=now)), lock_only=True)
        handlers = {name for request in requests for name in request.names}
        before = _read(connection, namespace, handlers, {key for _, key in names})
        rows, answers = dict(before), []
        for request, name in zip(requests, names, strict=True):
            older = (rows.get((alias, name[1])) for alias in request.names[1:])
            is_new = not (rows[name].task_id or rows[name].done_until or rows[name].has_dead)
            row = next(filter(None, older), rows[name]) if is_new else rows[name]
            rows[name], verdict = request.change.apply(row)
            answers.append(Answer(verdict, rows[name]))
        _write(connection, namespace, {n: row for n, row in rows.items() if row != before[n]})
    return answers


def tidy(
    engine: Engine, namespace: str, before: float, cancelled: Callable[[str, str, Row], bool]
) -> None:
    """Drop what nothing has touched since `before`, and close the rows of cancelled tasks."""
    ours, c = claims.c.namespace == namespace, claims.c
    old = c.until < before, or_(c.done_until.is_(None), c.done_until < before)
    with locking(engine) as connection:
        connection.execute(delete(claims).where(ours, *old, c.has_dead.is_not(True)))
        still_open = select(c.handler, c.key, *_COLUMNS).where(ours, c.state != CLOSED)
        found = connection.execute(still_open).all()
    for handler, key, *fields in found:
        if cancelled(handler, key, row := _row(fields)):
            same = c.task_id == row.task_id, c.created_at == row.created_at
            closing = claims.update().where(ours, c.handler == handler, c.key == key, *same)
            with locking(engine) as connection:
                connection.execute(closing.values(state=CLOSED, began_at=0.0))


def database_id(engine: Engine) -> str:
    with transaction(engine) as connection:
        return str(connection.scalar(select(identity.c.id)))


def _column(key: str) -> str:
    """MySQL compares text without its trailing spaces, and PostgreSQL refuses NUL."""
    return as_stored(with_digest(key)) if key.endswith(" ") or "\0" in key else key


def _row(fields: Sequence[Any]) -> Row:
    """The last two columns are null in a row that 0.1.0 wrote."""
    return Row._make((*fields[:-2], fields[-2] or 0.0, bool(fields[-1])))


def _read(
    connection: Connection, namespace: str, handlers: set[str], keys: set[str]
) -> dict[Name, Row]:
    query = select(claims.c.handler, claims.c.key, *_COLUMNS).where(
        claims.c.namespace == namespace, claims.c.handler.in_(handlers), claims.c.key.in_(keys)
    )
    # On MySQL, a key may match a row in which 0.1.0 stored it with trailing spaces.
    rows = sorted(connection.execute(query), key=lambda row: -len(row.key))
    return {(handler, key.rstrip(" ")): _row(rest) for handler, key, *rest in rows}


def _write(
    connection: Connection, namespace: str, rows: dict[Name, Row], lock_only: bool = False
) -> None:
    in_order = [(namespace, *name, *rows[name]) for name in sorted(rows)]
    replace_all(connection, claims, in_order, lock_only)
