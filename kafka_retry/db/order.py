"""The key table's rows for ordered topics, changed in batches.

A transaction first locks the rows of its partitions, in one order, and needs no other lock.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, Engine, and_, bindparam, func, or_, select

from kafka_retry.core.order import (
    BLOCKED,
    EMPTY,
    STORED,
    Answer,
    Claim,
    KeyRow,
    PartitionRow,
    Progress,
    Request,
    Review,
    Store,
    Survey,
    Take,
    Verdict,
    partition_of,
)
from kafka_retry.db.database import locking
from kafka_retry.db.rows import as_stored
from kafka_retry.db.tables import blocked_keys, blocked_records, partitions
from kafka_retry.db.upsert import insert_all, replace_all
from kafka_retry.settings import Settings

_RANGES_A_QUERY = 50
_MOST_READ = 16 * 1024 * 1024  # in one batch
_LARGEST_RECORD = 1024 * 1024
_WORTH_RELOADING = 1000  # keys that an owner takes for blocked, and are not

_key_values = attrgetter(*(each.name for each in fields(KeyRow)))
_partition_values = attrgetter(*(each.name for each in fields(PartitionRow)))
_K, _R = blocked_keys.c, blocked_records.c


@dataclass
class Locked:
    """Rows that a transaction may change. What has changed is written when it ends."""

    connection: Connection
    partitions: dict[str, PartitionRow]
    keys: dict[str, KeyRow]

    @contextmanager
    def changing(self, key_id: str) -> Iterator[KeyRow]:
        """Keeps the partition's totals."""
        row, partition = self.keys[key_id], self.partitions[partition_of(key_id)]
        before = row.state != EMPTY, row.records, row.tail - row.head, row.tail, row.stage
        yield row
        after = row.state != EMPTY, row.records, row.tail - row.head, row.tail, row.stage
        partition.keys += after[0] - before[0]
        partition.records += after[1] - before[1]
        partition.bytes += after[2] - before[2]
        partition.writes += after != before


@contextmanager
def locked(
    engine: Engine,
    key_ids: Collection[str],
    partition_ids: Collection[str] = (),
    new: Sequence[PartitionRow] = (),
) -> Iterator[Locked]:
    """A key that has no row is given an empty one, unless its partition is unknown too."""
    ids = sorted({*map(partition_of, key_ids), *partition_ids, *(row.id for row in new)})
    if new:  # on their own, or locks would be taken out of order
        with locking(engine) as connection:
            missing = sorted(map(_partition_values, new))
            replace_all(connection, partitions, missing, lock_only=True)
    with locking(engine) as connection:
        query = select(partitions).where(partitions.c.id.in_(ids)).order_by(partitions.c.id)
        found = {row[0]: tuple(row) for row in connection.execute(query.with_for_update())}
        before = {
            id: _key_values(KeyRow(id, found[partition_of(id)][1], ""))
            for id in key_ids
            if partition_of(id) in found
        }
        if before:
            stored = connection.execute(select(blocked_keys).where(_K.id.in_(before)))
            before |= {row[0]: tuple(row) for row in stored}
        rows = Locked(
            connection,
            {id: PartitionRow(*values) for id, values in found.items()},
            {id: KeyRow(*values) for id, values in before.items()},
        )
        yield rows
        for table, was, now in (
            (blocked_keys, before, map(_key_values, rows.keys.values())),
            (partitions, found, map(_partition_values, rows.partitions.values())),
        ):
            if changed := sorted(values for values in now if values != was[values[0]]):
                replace_all(connection, table, changed)


def apply(
    engine: Engine, settings: Settings, requests: Sequence[Request], now: float, trusts_expiry: bool
) -> list[Answer | Survey]:
    """Requests about keys go in one transaction. The others come after them, in one each."""
    about_keys = {n: r for n, r in enumerate(requests) if isinstance(r, Store | Take | Progress)}
    answers: dict[int, Answer | Survey] = {}
    if about_keys:
        with locked(engine, {request.key_id for request in about_keys.values()}) as rows:
            full = _full_sources(rows, settings, about_keys.values())
            found = [_answer(rows, each, now, trusts_expiry, full) for each in about_keys.values()]
            _change_records(rows.connection, [each for each in found if each.row])
        answers |= zip(about_keys, found, strict=True)
    for number, request in enumerate(requests):
        if isinstance(request, Claim):
            answers[number] = _claim(engine, request)
        elif isinstance(request, Review):
            answers[number] = _review(engine, request, now if trusts_expiry else 0.0)
    return [answers[number] for number in range(len(requests))]


def _answer(
    rows: Locked, request: Store | Take | Progress, now: float, trusts_expiry: bool, full: set[str]
) -> Answer:
    if request.key_id not in rows.keys:
        return Answer(Verdict.UNKNOWN if isinstance(request, Take) else Verdict.REFUSED)
    with rows.changing(request.key_id) as row:
        if isinstance(request, Store):
            partition = rows.partitions[partition_of(row.id)]
            answer = request.apply(row, partition, now, row.source in full)
            row.key = as_stored(row.key)
        elif isinstance(request, Take):
            answer = request.apply(row, now, trusts_expiry)
        else:
            answer = request.apply(row, now)
    answer.row = answer.row and replace(row)
    answer.writes = rows.partitions[partition_of(row.id)].writes
    return answer


def _full_sources(rows: Locked, settings: Settings, requests: Iterable[Request]) -> set[str]:
    if not any(isinstance(request, Store) for request in requests):
        return set()
    c, sources = partitions.c, {partition.source for partition in rows.partitions.values()}
    totals = select(c.source, func.sum(c["keys"]), func.sum(c.bytes)).where(c.source.in_(sources))
    return {
        source
        for source, keys, size in rows.connection.execute(totals.group_by(c.source))
        if keys >= settings.max_blocked_keys or size >= settings.max_blocked_bytes
    }


def _change_records(connection: Connection, answers: list[Answer]) -> None:
    added, dropped, read, room = [], [], {}, _MOST_READ
    for answer in answers:
        assert answer.row
        key, span = answer.row.id, answer.read
        added += [(key, position, *record[1:]) for position, record in answer.add]
        dropped += [(key, answer.drop)] * bool(answer.drop)
        if span and room > 0:
            read[key] = answer
            room -= min(len(span) + _LARGEST_RECORD, answer.row.tail - span.start)
        else:
            answer.read = range(0)
    insert_all(connection, blocked_records.insert(), added)
    for where, values in _ranges(dropped):
        connection.execute(blocked_records.delete().where(where), values)
    for where, values in _ranges([(key, answer.read) for key, answer in read.items()]):
        query = select(_R.key_id, _R.position, _R.event).where(where)
        for key, position, event in sorted(connection.execute(query, values)):
            read[key].events.append((position, event))


def _ranges(wanted: list[tuple[str, range]]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Conditions that select these keys' records at these positions, each with its values."""
    for start in range(0, len(wanted), _RANGES_A_QUERY):
        part = wanted[start : start + _RANGES_A_QUERY]
        values = (value for key, span in part for value in (key, span.start, span.stop))
        yield _any_range(len(part)), {f"v{n}": value for n, value in enumerate(values)}


@lru_cache(maxsize=_RANGES_A_QUERY)
def _any_range(count: int) -> Any:
    v: list[Any] = [bindparam(f"v{n}") for n in range(3 * count)]
    return or_(
        *(
            and_(_R.key_id == v[n], _R.position >= v[n + 1], _R.position < v[n + 2])
            for n in range(0, len(v), 3)
        )
    )


def _claim(engine: Engine, claim: Claim) -> Survey:
    asked = claim.partition
    with locked(engine, (), new=[PartitionRow(*_partition_values(asked)[:4])]) as rows:
        row, its_keys = rows.partitions[asked.id], blocked_keys.update().where(_in(asked.id))
        if claim.is_rewound:
            rows.connection.execute(its_keys.values(highest_offset=-1))
        if claim.is_rewound and row.is_behind:  # what Kafka carried then has gone on without it
            anew = {"state": STORED, "first_id": "", "stage": 0}
            rows.connection.execute(its_keys.where(_K.state != EMPTY).values(anew))
        row.owner = asked.owner
        row.is_behind = not claim.is_rewound and (row.is_behind or row.writes < asked.writes)
        if not row.is_behind:
            row.rewind_to = asked.rewind_to
        return Survey(rows.partitions, {row.id: _key_ids(rows.connection, row.id)}, [], None)


def _review(engine: Engine, review: Review, now: float) -> Survey:
    ours, keys = _K.source == review.source, {}
    with locked(engine, (), review.committed) as rows:
        run = rows.connection.execute
        for id, row in rows.partitions.items():
            spent = ours, _K.state == EMPTY, _in(id), _K.highest_offset < review.committed[id]
            run(blocked_keys.delete().where(*spent))
            if review.remembered[id] > (2 * row.keys + _WORTH_RELOADING if row.keys else 0):
                keys[id] = _key_ids(rows.connection, id)
        stranded = select(_K.id).where(ours, _K.state == STORED, _K.lease_until < now)
        oldest = (select(func.min(_K.since)).where(ours, _K.state == each) for each in BLOCKED)
        times = run(select(*(each.scalar_subquery() for each in oldest))).one()
        return Survey(
            rows.partitions,
            keys,
            list(run(stranded.limit(review.most_stranded)).scalars()),
            min(filter(None, times), default=None),
        )


def _key_ids(connection: Connection, partition: str) -> set[str]:
    return set(connection.scalars(select(_K.id).where(_in(partition))))


def _in(partition: str) -> Any:
    return _K.id.between(partition, f"{partition}g")  # an id goes on in hexadecimal
