"""Reading tasks and their attempts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from sqlalchemy import ColumnElement, Connection, and_, case, func, inspect, or_, select

from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.core.event import HELD, STATUSES, WAITING
from kafka_retry.core.filters import Filter
from kafka_retry.db.blinding import spellings_in
from kafka_retry.db.rows import as_stored
from kafka_retry.db.tables import attempts_view as attempts
from kafka_retry.db.tables import blinding, tasks
from kafka_retry.settings import Settings

Record = dict[str, Any]

_SEARCHED = 20_000
_HIDDEN = {"namespace", "version"}
_TASK = [column for column in tasks.c if column.name not in _HIDDEN]
_ATTEMPT = [column for column in attempts.c if column.name not in _HIDDEN | {"task_id"}]
_held_because = case(
    (
        tasks.c.status == WAITING,
        select(attempts.c.reason)
        .where(attempts.c.namespace == tasks.c.namespace, attempts.c.task_id == tasks.c.task_id)
        .where(attempts.c.outcome == HELD, attempts.c.started_at >= tasks.c.updated_at)
        .limit(1)
        .scalar_subquery(),
    )
).label("held_because")


class Cursor(NamedTuple):
    """A place in the list of tasks. The id tells apart those that changed at the same time."""

    updated_at: datetime
    task_id: str

    @classmethod
    def at(cls, task: Record) -> Self:
        return cls(task["updated_at"], task["task_id"])

    @classmethod
    def parse(cls, text: str) -> Self:
        moment, _, task_id = text.partition("_")
        try:
            return cls(datetime.fromisoformat(moment).astimezone(UTC), as_stored(task_id))
        except ValueError, OverflowError:
            raise ConfigError("that is not a page of this list") from None

    def __str__(self) -> str:
        return f"{self.updated_at.isoformat()}_{self.task_id}"


def require_tables(connection: Connection) -> None:
    if not inspect(connection).has_table(tasks.name):
        raise Unavailable(
            "the database has no history: run `kafka-retry sink`, or set database_url"
        )


def list_tasks(
    connection: Connection,
    namespace: str,
    wanted: Filter,
    status: str | None = None,
    after: Cursor | None = None,
) -> list[Record]:
    """The most recently changed tasks that match. `status` may also be `held`."""
    where = (
        *conditions(wanted),
        *_older_than(after),
        *[_held_because.is_not(None)] * (status == HELD),
    )
    query = select(*_TASK, _held_because).where(tasks.c.namespace == namespace, *where)
    query = query.order_by(tasks.c.updated_at.desc(), tasks.c.task_id.desc()).limit(wanted.limit)
    # One status at a time, since the index is in time order within each.
    found = [
        dict(row)
        for one in _statuses(status)
        for row in connection.execute(query.where(tasks.c.status == one)).mappings()
    ]
    return sorted(found, key=Cursor.at, reverse=True)[: wanted.limit]


def search(
    connection: Connection,
    namespace: str,
    wanted: Filter,
    status: str | None,
    after: Cursor | None = None,
) -> tuple[list[Record], Cursor | None]:
    """A page that takes bounded time, and where the next begins if there may be one.

    No index finds a handler, lane, error or text, so those look only at so many tasks at a time.
    """
    floor, is_indexed = None, wanted.key or wanted.task_ids
    if (
        wanted.handler or wanted.lane or wanted.error or wanted.text or status == HELD
    ) and not is_indexed:
        window = *conditions(Filter(since=wanted.since, until=wanted.until)), *_older_than(after)
        newest = select(tasks.c.updated_at).where(tasks.c.namespace == namespace, *window)
        edge = newest.order_by(tasks.c.updated_at.desc()).offset(_SEARCHED).limit(1)
        edges = (connection.scalar(edge.where(tasks.c.status == s)) for s in _statuses(status))
        floor = max(filter(None, edges), default=None)
    bounded = replace(wanted, since=floor.timestamp()) if floor else wanted
    found = list_tasks(connection, namespace, bounded, status, after)
    if len(found) == wanted.limit:
        return found, Cursor.at(found[-1])
    return found, Cursor(floor, "") if floor else None


def with_secret_keys(connection: Connection, settings: Settings, wanted: Filter) -> Filter:
    """The filter, for its key as this database has it too."""
    if wanted.key is None or not inspect(connection).has_table(blinding.name):
        return wanted
    return replace(wanted, more_keys=frozenset(spellings_in(connection, settings, wanted.keys)))


def namespaces(connection: Connection) -> list[str]:
    return list(connection.scalars(select(tasks.c.namespace).distinct()))


def has_tasks(connection: Connection, namespace: str, wanted: Filter) -> bool:
    query = select(tasks.c.task_id).where(tasks.c.namespace == namespace, *conditions(wanted))
    return connection.scalar(query.limit(1)) is not None


def _statuses(status: str | None) -> Sequence[str]:
    return [WAITING if status == HELD else status] if status else STATUSES


def _older_than(after: Cursor | None) -> Iterator[ColumnElement[bool]]:
    if after:
        yield tasks.c.updated_at <= after.updated_at
        yield or_(tasks.c.updated_at < after.updated_at, tasks.c.task_id < after.task_id)


def conditions(wanted: Filter) -> Iterator[ColumnElement[bool]]:
    if wanted.handler is not None:
        yield tasks.c.handler.in_(map(as_stored, wanted.handlers))
    if wanted.key is not None:
        yield or_(*(_is_exactly(tasks.c.key, key) for key in wanted.keys))
    if wanted.lane is not None:
        yield _is_exactly(tasks.c.lane, wanted.lane)
    if wanted.task_ids:
        yield tasks.c.task_id.in_(wanted.task_ids)
    if wanted.error:
        kind, text, reason = (
            func.coalesce(column, "") for column in tasks.c["error_type", "error_message", "reason"]
        )
        whole = kind.concat(": ").concat(text).concat(" ").concat(reason)
        yield whole.regexp_match(as_stored(wanted.error_pattern))
    if wanted.text:
        yield tasks.c.arguments.regexp_match(as_stored(wanted.text_pattern))
    if wanted.since is not None:
        yield tasks.c.updated_at >= datetime.fromtimestamp(wanted.since, UTC)
    if wanted.until is not None:
        yield tasks.c.updated_at < datetime.fromtimestamp(wanted.until, UTC)


def _is_exactly(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    """MySQL's `=` passes over trailing spaces."""
    return and_(column == as_stored(text), func.char_length(column) == len(text))


def find_task(connection: Connection, namespace: str, task_id: str) -> Record | None:
    """A task, with its attempts and other changes in order under `history`."""
    query = select(*_TASK, _held_because).where(
        tasks.c.namespace == namespace, tasks.c.task_id == task_id
    )
    if not (task := connection.execute(query).mappings().first()):
        return None
    rows = connection.execute(
        select(*_ATTEMPT)
        .where(attempts.c.namespace == namespace, attempts.c.task_id == task_id)
        .order_by(attempts.c.generation, attempts.c.started_at)
    )
    return {**task, "history": [dict(row) for row in rows.mappings()]}
