"""`kafka-retry tasks`: search history, cancel, and run now."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any
lazy from difflib import get_close_matches

import typer
lazy from sqlalchemy import Connection

from kafka_retry.cli.bulk import Bulk
from kafka_retry.cli.options import Commands, Json, Target, TaskId, Which, task_id_from
from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.core.event import HELD, STATUSES
lazy from kafka_retry.cli import output
lazy from kafka_retry.core.filters import Filter
lazy from kafka_retry.db import database, queries
lazy from kafka_retry.kafka.cluster import connect
lazy from kafka_retry.kafka.control import read_control
lazy from kafka_retry.operate import names, tasks

cli = Commands("Search tasks, cancel them, and run them now.")

_STATUSES = *STATUSES, HELD
_KAFKA_WAIT = 2.0

Ids = Annotated[list[str] | None, typer.Argument(parser=task_id_from, metavar="[TASK_ID]...")]


@cli.add
def list_(
    target: Target,
    which: Which,
    status: Annotated[str | None, typer.Option(help=f"One of {', '.join(_STATUSES)}.")] = None,
    as_json: Json = False,
) -> None:
    """List tasks from the database, most recently changed first; 50 unless --limit says."""
    if status not in (None, *_STATUSES):
        raise ConfigError(f"--status takes one of {', '.join(_STATUSES)}")
    wanted = replace(which, limit=which.limit or 50).filter()
    with _history(target) as history:
        wanted = _with_aliases(target, history, wanted)
        wanted = queries.with_secret_keys(history[0], target.settings(), wanted)
        if not (tasks := queries.list_tasks(*history, wanted, status)):
            _check_namespace(*history)
    rows = tasks if as_json else [_as_shown(task) for task in tasks]
    columns: tuple[str, ...]
    columns = "task_id", "handler", "key", "status", "attempts", "next_due_at", "last_error"
    if any(task["lane"] for task in tasks):
        columns = *columns[:3], "lane", *columns[3:]
    output.print_records(rows, columns, as_json, "" if tasks else "No tasks.")


@cli.add
def show(target: Target, task_id: TaskId, as_json: Json = False) -> None:
    """Show one task from the database, attempt by attempt."""
    with _history(target) as history:
        task = queries.find_task(*history, task_id)
    if not task:
        raise Unavailable(f"the namespace {history[1]} has no task {task_id}")
    if as_json:
        output.print_json([task])
        return
    shown = "task_id", "handler", "key", "lane", "arguments", "status", "reason", "created_at"
    output.print_fields({name: task[name] for name in (*shown, "next_due_at", "held_because")})
    typer.echo()
    rows = [
        row
        | {name: f"{row[name]:.3f}s" for name in ("duration", "lateness") if row[name] is not None}
        | {"where": row["host"] or row["actor"], "error": output.error_of(row) or row["reason"]}
        for row in task["history"]
    ]
    columns = "number", "started_at", "duration", "lateness", "outcome", "where", "error"
    output.print_records(rows, columns, False)
    for row in rows:
        if row["arguments_before"]:
            output.print_fields(
                {name: row[name] for name in ("arguments_before", "arguments_after")}
            )
    if tracebacks := [row["traceback"] for row in rows if row["traceback"]]:
        output.console().print(output.text(f"\n{tracebacks[-1].rstrip()}"))


@cli.add
def cancel(target: Target, which: Which, bulk: Bulk, ids: Ids = None) -> None:
    """Cancel waiting and dead tasks. An attempt that is running goes on to its end."""
    _act(target, which, bulk, ids, cancelling=True)


@cli.add
def run_now(target: Target, which: Which, bulk: Bulk, ids: Ids = None) -> None:
    """Make waiting tasks due now. They do not run again at their old time."""
    _act(target, which, bulk, ids, cancelling=False)


def _act(target: Target, which: Which, bulk: Bulk, ids: list[str] | None, cancelling: bool) -> None:
    wanted = replace(which, task_id=[*(ids or ()), *(which.task_id or ())]).filter()
    if wanted == Filter():
        raise ConfigError("say which tasks: by id, or with a filter such as --handler")
    ask = not (wanted.task_ids or (wanted.handler and wanted.key))
    settings, act = target.settings(), tasks.cancel if cancelling else tasks.run_now
    done = bulk.run(
        *(("cancel", "cancelled") if cancelling else ("run now", "due now")),
        wanted,
        lambda wanted: tasks.matching(settings, wanted, dead_too=cancelling),
        lambda wanted: act(settings, wanted),
        ask,
        on_dead_letters=False,
    )
    if done < len(wanted.task_ids) and not wanted.limit:
        raise Unavailable(f"{len(wanted.task_ids) - done} of the task ids name no open task")


def _as_shown(task: dict[str, Any]) -> dict[str, Any]:
    if reason := task["held_because"]:
        return task | {"status": HELD, "last_error": reason}
    return task | {"last_error": output.error_of(task)}


def _with_aliases(target: Target, history: tuple[Connection, str], wanted: Filter) -> Filter:
    """Kafka knows the handlers' names, but history can be read without it."""
    if not wanted.handler:
        return wanted
    try:
        with connect(target.settings(), timeout=_KAFKA_WAIT) as cluster:
            control = read_control(cluster)
    except (Unavailable, ConfigError) as error:
        typer.echo(
            f"warning: tasks under the handler's other names are left out: {error}", err=True
        )
        return wanted
    is_unknown = names.is_unknown(control, wanted.handler)
    if is_unknown and not queries.has_tasks(*history, Filter(wanted.handler)):
        raise names.no_such_handler(control, wanted.handler)
    return names.with_aliases(control, wanted)


def _check_namespace(connection: Connection, namespace: str) -> None:
    """One with no tasks may just be new, unless its name is nearly another's."""

    if not queries.has_tasks(connection, namespace, Filter()):
        for close in get_close_matches(namespace, queries.namespaces(connection), 1, 0.75):
            raise ConfigError(f"history has no namespace {namespace}; did you mean {close}?")


@contextmanager
def _history(target: Target) -> Iterator[tuple[Connection, str]]:
    settings = target.settings()
    with database.transaction(database.connect(settings.database_url)) as connection:
        queries.require_tables(connection)
        yield connection, settings.namespace
