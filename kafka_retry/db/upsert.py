"""Writes rows in bulk. Counts add up, a newer task row wins, and the rest are written once."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Connection,
    Double,
    Integer,
    LargeBinary,
    Table,
    column,
    false,
    func,
    select,
    table,
)
from sqlalchemy.dialects import mysql, postgresql, sqlite
from sqlalchemy.exc import DBAPIError

from kafka_retry.db.database import family
from kafka_retry.db.rows import Row
from kafka_retry.db.tables import stats, tasks
from kafka_retry.db.types import Moment

_WORTH_COPYING = 30  # rows
_COPY_TYPES: dict[type, str] = {
    Boolean: "bool",
    Integer: "int4",
    BigInteger: "int8",
    Double: "float8",
    LargeBinary: "bytea",
    Moment: "timestamptz",
}


def upsert(connection: Connection, target: Table, rows: list[Row]) -> None:
    insert_all(connection, _statement(connection, target), rows)


def replace_all(
    connection: Connection, target: Table, rows: Sequence[Row], lock_only: bool = False
) -> None:
    """Insert or overwrite. With `lock_only`, a row that exists is locked and left as it is."""
    names = [c.name for c in target.columns if not c.primary_key]
    if family(connection) == "mysql":
        insert = mysql.insert(target)
        source = target.c if lock_only else insert.inserted
        statement: Any = insert.on_duplicate_key_update({name: source[name] for name in names})
    else:
        standard = (postgresql if family(connection) == "postgresql" else sqlite).insert(target)
        statement = standard.on_conflict_do_update(
            index_elements=list(target.primary_key),
            set_={name: standard.excluded[name] for name in names},
            where=false() if lock_only else None,
        )
    insert_all(connection, statement, rows)


def insert_all(connection: Connection, statement: Any, rows: Sequence[Row]) -> None:
    """Run an insert with a conflict clause, for rows that have all of its table's columns."""
    names = statement.table.columns.keys()
    if connection.dialect.driver == "psycopg" and len(rows) >= _WORTH_COPYING:
        staged = table(_copy_to_staging(connection, statement.table, rows), *map(column, names))
        connection.execute(statement.from_select(names, select(staged)))
        connection.exec_driver_sql(f"DROP TABLE {staged.name}")
    elif rows:
        connection.execute(statement, [dict(zip(names, row, strict=True)) for row in rows])


def _statement(connection: Connection, target: Table) -> Any:
    values = [c.name for c in target.columns if not c.primary_key]
    if family(connection) == "mysql":
        insert = mysql.insert(target)
        if target is stats:
            return insert.on_duplicate_key_update(
                attempts=stats.c.attempts + insert.inserted.attempts
            )
        if target is not tasks:
            return insert.on_duplicate_key_update({values[0]: target.c[values[0]]})
        # MySQL assigns from left to right, and `version` is the last column.
        newer = insert.inserted.version > target.c.version
        return insert.on_duplicate_key_update(
            [(name, func.if_(newer, insert.inserted[name], target.c[name])) for name in values]
        )
    standard = (postgresql if family(connection) == "postgresql" else sqlite).insert(target)
    new, key = standard.excluded, list(target.primary_key)
    if target is stats:
        added = {"attempts": stats.c.attempts + new.attempts}
        return standard.on_conflict_do_update(index_elements=key, set_=added)
    if target is not tasks:
        return standard.on_conflict_do_nothing()
    replaced = {name: new[name] for name in values}
    return standard.on_conflict_do_update(
        index_elements=key, set_=replaced, where=new.version > target.c.version
    )


def _copy_to_staging(connection: Connection, target: Table, rows: Sequence[Row]) -> str:
    """COPY is by far PostgreSQL's fastest way in, but it has no conflict clause."""
    from psycopg import Error

    staging = f"{target.name}_staging"
    create = f"CREATE TEMP TABLE {staging} (LIKE {target.name}) ON COMMIT DROP"
    connection.exec_driver_sql(create)
    cursor: Any = connection.connection.cursor()
    try:
        with cursor, cursor.copy(f"COPY {staging} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types([_COPY_TYPES.get(type(c.type), "text") for c in target.columns])
            for row in rows:
                copy.write_row(row)
    except Error as error:  # as SQLAlchemy would have raised it
        raise DBAPIError.instance("COPY", None, error, Error) from error
    return staging
