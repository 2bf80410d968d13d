"""Records that wait in a table for the relay: from a caller's transaction, or from an outage."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Connection, insert
from sqlalchemy.orm import Session, scoped_session

from kafka_retry.db.tables import outbox
from kafka_retry.wire.records import Write

Row = dict[str, Any]

RECORD = outbox.c["topic", "record_value", "record_key", "headers", "record_partition"]


def rows_for(namespace: str, writes: Sequence[Write]) -> list[Row]:
    return [
        {
            "namespace": namespace,
            "topic": write.topic,
            "record_partition": write.partition,
            "record_key": write.key,
            "record_value": write.value,
            "headers": json.dumps(
                {n: (v or b"").decode() for n, v in (write.headers or {}).items()}
            ),
            "claimed_until": 0.0,
        }
        for write in writes
    ]


def write_in(
    topic: str, value: bytes | None, key: bytes | None, headers: str, partition: int
) -> Write:
    """From the columns of `RECORD`."""
    return Write(
        topic, value, key, {n: v.encode() for n, v in from_json(headers).items()}, partition
    )


def add(within: Any, rows: list[Row]) -> None:
    """In the open transaction of a SQLAlchemy session or connection, or a Django connection."""
    if isinstance(within, Session | scoped_session | Connection):
        within.execute(insert(outbox), rows)
    elif hasattr(within, "in_atomic_block"):
        columns, marks = ", ".join(rows[0]), ", ".join(["%s"] * len(rows[0]))
        with within.cursor() as cursor:
            statement = f"INSERT INTO {outbox.name} ({columns}) VALUES ({marks})"
            cursor.executemany(statement, [list(row.values()) for row in rows])
    else:
        raise TypeError(
            "`within` takes a SQLAlchemy Session or Connection, or Django's connection; "
            f"their async forms need asubmit. This is a {type(within).__name__}."
        )


async def add_async(within: Any, rows: list[Row]) -> None:
    if not hasattr(within, "run_sync"):
        raise TypeError("asubmit takes an AsyncSession or AsyncConnection as `within`")
    await within.run_sync(add, rows)
