"""The claims of `unique` handlers, one row for each handler and key."""

from collections.abc import Callable
from typing import Any, TypeVar

from sqlalchemy import Engine, delete, insert, select, update

from kafka_retry.core.claims import CLOSED, Claim
from kafka_retry.db.database import family, transaction
from kafka_retry.db.rows import as_stored
from kafka_retry.db.tables import claims

T = TypeVar("T")

_COLUMNS = [claims.c[name] for name in Claim._fields]


def change(
    engine: Engine,
    namespace: str,
    handler: str,
    key: str,
    decide: Callable[[Claim | None], tuple[Claim | None, T]],
) -> T:
    """Replace a claim, under a lock, unless `decide` gives none. A race to be the first fails
    as `Unavailable`, and so is tried again like any other trouble."""
    name = {"namespace": namespace, "handler": handler, "key": as_stored(key)}
    where = [claims.c[column] == value for column, value in name.items()]
    with transaction(engine) as connection:
        if family(engine) == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        row = connection.execute(select(*_COLUMNS).where(*where).with_for_update()).first()
        claim, answer = decide(Claim(*row) if row else None)
        if claim:
            statement: Any = update(claims).where(*where) if row else insert(claims).values(name)
            connection.execute(statement.values(claim._asdict()))
    return answer


def tidy(
    engine: Engine, namespace: str, before: float, cancelled: Callable[[str, str, Claim], bool]
) -> None:
    """Drop the claims of cancelled tasks, and those that nothing has touched since `before`."""
    ours = claims.c.namespace == namespace
    with transaction(engine) as connection:
        connection.execute(delete(claims).where(ours, claims.c.until < before))
        still_open = select(claims.c.handler, claims.c.key, *_COLUMNS).where(
            ours, claims.c.state != CLOSED
        )
        for handler, key, *fields in connection.execute(still_open).all():
            if cancelled(handler, key, claim := Claim(*fields)):
                named = claims.c.handler == handler, claims.c.key == key
                connection.execute(
                    delete(claims).where(ours, *named, claims.c.task_id == claim.task_id)
                )
