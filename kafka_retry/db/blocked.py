"""Blocked keys as operators see them, and the removal of waiting records that are cancelled."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, Engine, func, select

from kafka_retry.core.control import CANCEL_TASK, Control
from kafka_retry.core.event import DEAD, Event
from kafka_retry.core.filters import Filter
from kafka_retry.core.order import BLOCKED, STORED, partition_of
from kafka_retry.db.database import transaction
from kafka_retry.db.order import Locked, locked
from kafka_retry.db.rows import as_stored
from kafka_retry.db.tables import blocked_keys, blocked_records, partitions
from kafka_retry.keyring import Keyring
from kafka_retry.wire.codec import decode

_K, _R = blocked_keys.c, blocked_records.c
_PART = 500
_PART_BYTES = 8 * 1024 * 1024


def totals(connection: Connection, source: str) -> tuple[int, int]:
    """The blocked keys, and their records."""
    c = partitions.c
    query = select(func.sum(c["keys"]), func.sum(c.records)).where(c.source == source)
    keys, records = connection.execute(query).one()
    return int(keys or 0), int(records or 0)


def oldest(connection: Connection, source: str, most: int) -> list[dict[str, Any]]:
    query = select(blocked_keys).where(_K.source == source).order_by(_K.since).limit(most)
    rows = [row for each in BLOCKED for row in connection.execute(query.where(_K.state == each))]
    found = connection.execute(select(partitions).where(partitions.c.source == source))
    places = {row.id: {"topic": row.topic, "partition": row.number} for row in found}
    return [
        {
            "key": row.key,
            **places[partition_of(row.id)],
            "behind": row.records - 1,
            "since": datetime.fromtimestamp(row.since, UTC),
            "first": "running" if row.lease_until else "dead" if row.state == DEAD else "waiting",
            "task_id": row.first_id or None,
        }
        for row in sorted(rows, key=lambda row: row.since)[:most]
    ]


def waiting(engine: Engine, source: str, wanted: Filter, keyring: Keyring) -> Iterator[Event]:
    """The records that may match, other than those that Kafka carries."""
    where = [_R.task_id.in_(wanted.task_ids)] * bool(wanted.task_ids)
    where += [_K.key.in_(map(as_stored, wanted.keys))] * bool(wanted.keys)
    for part in _parts(engine, source, where):
        yield from (decode(row.event, keyring) for row in part if not _is_carried(row))


def drop_cancelled(
    engine: Engine,
    source: str,
    handler: str,
    control: Control,
    keyring: Keyring,
    now: float,
    on_record: Callable[[list[Event]], None],
) -> bool:
    """False if some must wait, since a worker has their key's lease."""
    is_complete = True
    for where in _concerned(control, handler):
        for part in _parts(engine, source, where):
            marked = [
                (r, task) for r in part if control.canceller(task := decode(r.event, keyring))
            ]
            free = [(row, task) for row, task in marked if row.lease_until <= now]
            is_complete &= len(free) == len(marked)
            if free:
                on_record([task for row, task in free if not _is_carried(row)])
                is_complete &= _delete(engine, [row for row, _ in free], now)
    return is_complete


def _concerned(control: Control, handler: str) -> Iterator[list[Any]]:
    """Conditions that between them select every record that a marker may cancel."""
    names, ids = control.names(handler), [id for (id,) in control.all(CANCEL_TASK)]
    keys = sorted({as_stored(key) for name, key in control.cancelled_keys() if name in names})
    if "" in keys:
        yield []
        return
    for column, values in (_R.task_id, ids), (_K.key, keys):
        yield from ([column.in_(values[n : n + _PART])] for n in range(0, len(values), _PART))


def _is_carried(row: Any) -> bool:
    return bool(row.state != STORED and row.task_id == row.first_id)


def _parts(engine: Engine, source: str, where: list[Any]) -> Iterator[Sequence[Any]]:
    """Each part is a query of its own, so no transaction stays open while it is dealt with."""
    joined = blocked_keys.join(blocked_records, _K.id == _R.key_id)
    keys = select(_K.id, _K.head, _K.tail).select_from(joined).where(_K.source == source, *where)
    query = select(blocked_records, _K.state, _K.first_id, _K.lease_until).select_from(joined)
    with transaction(engine) as connection:
        spans = [
            (id, start, min(start + _PART_BYTES, tail))
            for id, head, tail in connection.execute(keys.distinct().order_by(_K.id))
            for start in range(head, tail, _PART_BYTES)
        ]
    ids: list[str] = []
    size = 0
    for number, (id, start, stop) in enumerate(spans, 1):
        ids.append(id)
        size += stop - start
        if size >= _PART_BYTES or len(ids) >= _PART or number == len(spans):
            # Only the first and the last key of a part can have records in another.
            first = spans[number - len(ids)]
            bounds = (
                (_R.key_id != first[0]) | (_R.position >= first[1]),
                (_R.key_id != id) | (_R.position < stop),
            )
            with transaction(engine) as connection:
                part = connection.execute(query.where(_K.id.in_(ids), *bounds, *where)).all()
            yield sorted(part, key=lambda row: (row.key_id, row.position))
            ids, size = [], 0


def _delete(engine: Engine, records: list[Any], now: float) -> bool:
    with locked(engine, {record.key_id for record in records}) as rows:
        leased = {id for id, row in rows.keys.items() if row.is_leased(now)}
        for id, its_records in groupby(records, lambda record: record.key_id):
            if id not in leased:
                _delete_from(rows, id, [record.position for record in its_records])
    return not leased


def _delete_from(rows: Locked, key_id: str, positions: list[int]) -> None:
    run, its = rows.connection.execute, _R.key_id == key_id
    with rows.changing(key_id) as row:
        for start in range(0, len(positions), _PART):
            these = _R.position.in_(positions[start : start + _PART])
            row.records -= run(blocked_records.delete().where(its, these)).rowcount
        row.break_lease()
        head = run(select(func.min(_R.position)).where(its)).scalar()
        if head != row.head:
            row.head = row.tail if head is None else head
            row.forget_first()
