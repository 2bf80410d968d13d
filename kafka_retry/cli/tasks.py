"""`kafka-retry tasks`: history, from the database."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kafka_retry.cli.options import (
    Database,
    Handler,
    Json,
    Namespace,
    group,
    settings_for,
    task_id_from,
)
from kafka_retry.core.errors import Unavailable

if TYPE_CHECKING:
    from sqlalchemy import Connection

cli = group("Look up tasks and their attempts in the database.")


@cli.command("list")
def list_tasks(
    status: Annotated[Literal["waiting", "succeeded", "dead"] | None, typer.Option()] = None,
    handler: Handler = None,
    key: Annotated[str | None, typer.Option(help="Only those with this business key.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    as_json: Json = False,
    namespace: Namespace = None,
    database_url: Database = None,
) -> None:
    """List tasks, most recently changed first."""
    from kafka_retry.cli import output
    from kafka_retry.db import queries

    with _history(namespace, database_url) as history:
        tasks = queries.list_tasks(*history, status=status, handler=handler, key=key, limit=limit)
    if as_json:
        output.print_json(tasks)
    elif not tasks:
        typer.echo("No tasks.")
    else:
        columns = "task_id", "handler", "key", "status", "attempts", "next_due_at"
        output.print_table(
            ("Task", "Handler", "Key", "Status", "Attempts", "Next due", "Last error"),
            ([*(task[name] for name in columns), output.error_of(task)] for task in tasks),
        )


@cli.command()
def show(
    task_id: Annotated[str, typer.Argument(parser=task_id_from, metavar="TASK_ID")],
    as_json: Json = False,
    namespace: Namespace = None,
    database_url: Database = None,
) -> None:
    """Show one task, attempt by attempt."""
    from kafka_retry.cli import output
    from kafka_retry.db import queries

    with _history(namespace, database_url) as history:
        task = queries.find_task(*history, task_id)
    if not task:
        raise Unavailable(f"the namespace {history[1]} has no task {task_id}")
    if as_json:
        output.print_json([task])
        return
    labels = {"task_id": "Task", "next_due_at": "Next due", "created_at": "Created"}
    shown = (
        "task_id",
        "handler",
        "key",
        "arguments",
        "status",
        "reason",
        "created_at",
        "next_due_at",
    )
    output.print_fields({labels.get(name, name.title()): task[name] for name in shown})
    typer.echo()
    output.print_table(
        ("#", "Started", "Took", "Late", "Outcome", "Where", "Error"),
        (
            (
                row["number"],
                row["started_at"],
                *(None if row[n] is None else f"{row[n]:.3f}s" for n in ("duration", "lateness")),
                row["outcome"],
                row["host"] or row["actor"],
                output.error_of(row) or row["reason"],
            )
            for row in task["history"]
        ),
    )
    if tracebacks := [row["traceback"] for row in task["history"] if row["traceback"]]:
        output.console().print(output.text(f"\n{tracebacks[-1].rstrip()}"))


@contextmanager
def _history(namespace: str | None, url: str | None) -> Iterator[tuple["Connection", str]]:
    from kafka_retry.db import database, queries

    settings = settings_for(namespace, database_url=url)
    with database.transaction(database.connect(settings.database_url)) as connection:
        queries.require_tables(connection)
        yield connection, settings.namespace
