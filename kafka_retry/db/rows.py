"""Events as rows. Applying them twice, or in any order, gives the same tables."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from kafka_retry.core.event import (
    ARGUMENTS_BEFORE,
    FAILED,
    MAX_KEY_LENGTH,
    MAX_MESSAGE_LENGTH,
    MAX_NAME_LENGTH,
    MAX_TRACEBACK_LENGTH,
    RUNNING,
    SUBMITTED,
    SUCCEEDED,
    Event,
    status_of,
    version_of,
)
from kafka_retry.db.stacks import split, stack_id

Row = tuple[Any, ...]  # in the order of the table's columns

_NO_TRACEBACK = split("", "")


def task_rows(namespace: str, events: Iterable[Event]) -> list[Row]:
    """One row a task, sorted so that concurrent sinks take their locks in the same order."""
    latest: dict[str, tuple[int, Event]] = {}
    for event in events:
        rank, task_id = version_of(event), event["task_id"]
        if task_id not in latest or rank > latest[task_id][0]:
            latest[task_id] = rank, event
    return [
        (
            namespace,
            task_id,
            _text(event["handler"], MAX_NAME_LENGTH) or "",
            _text(event["key"], MAX_KEY_LENGTH),
            _text(event["lane"], MAX_KEY_LENGTH),
            _text(event["arguments"], None),
            status_of(event),
            event["attempt"],
            event["generation"],
            _moment(event["lease_until"] or event["due_at"]),
            _text(event["error_type"], MAX_NAME_LENGTH),
            _text(event["error_message"], MAX_MESSAGE_LENGTH),
            _text(event["reason"], MAX_MESSAGE_LENGTH),
            _moment(event["created_at"] or event["at"]),
            _moment(event["at"]),
            rank,
        )
        for task_id, (rank, event) in sorted(latest.items())
    ]


def attempt_rows(namespace: str, events: Iterable[Event]) -> tuple[list[Row], list[Row]]:
    """A row for each attempt, and one without a number for each other change, like a replay.

    With them, the rows of the stacks that they refer to.
    """
    rows: list[Row] = []
    stacks: dict[str, int] = {}
    for event in events:
        if not (outcome := event["outcome"]) and event["kind"] in (SUBMITTED, RUNNING, FAILED):
            continue
        failed = outcome and outcome != SUCCEEDED
        message = _text(event["error_message"], MAX_MESSAGE_LENGTH) if failed else None
        traceback = _text(event["traceback"], MAX_TRACEBACK_LENGTH) if failed else None
        whole, stack, causes = split(traceback, message or "") if traceback else _NO_TRACEBACK
        if stack and stack not in stacks:
            stacks[stack] = stack_id(stack)
        rows.append(
            (
                namespace,
                event["task_id"],
                event["event_id"],
                event["attempt"] if outcome else None,
                event["generation"],
                outcome or event["kind"],
                _moment(event["started_at"] if outcome else event["at"]),
                event["duration"] if outcome else None,
                event["lateness"] if outcome else None,
                _text(event["error_type"], MAX_NAME_LENGTH) if failed else None,
                message,
                whole,
                _text(event["host"], MAX_KEY_LENGTH) if outcome else None,
                _moment(event["due_at"]),
                _text(event["reason"], MAX_MESSAGE_LENGTH),
                _text(event["actor"], MAX_KEY_LENGTH),
                _text(before := event["extra"].get(ARGUMENTS_BEFORE, ""), None),
                _text(event["arguments"], None) if before else None,
                stacks[stack] if stack else None,
                *causes,
            )
        )
    return rows, sorted((id, stack) for stack, id in stacks.items())


def as_stored(text: str) -> str:
    return text.replace("\0", "\N{SYMBOL FOR NULL}")  # which PostgreSQL refuses


def _text(text: str, limit: int | None) -> str | None:
    return as_stored(text[:limit]) if text else None


def _moment(time: float) -> datetime | None:
    return datetime.fromtimestamp(time, UTC) if time else None
