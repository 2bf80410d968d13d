"""`kafka-retry dlt`: dead letters, from Kafka alone."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kafka_retry.cli.options import (
    Handler,
    Json,
    Namespace,
    Servers,
    group,
    settings_for,
    task_id_from,
)
from kafka_retry.core.errors import ConfigError, Unavailable

if TYPE_CHECKING:
    from kafka_retry.core.event import Event

cli = group("List and replay dead letters.")

TaskIds = Annotated[
    list[str] | None,
    typer.Option("--task-id", parser=task_id_from, metavar="ID", help="May be repeated."),
]
Limit = Annotated[int | None, typer.Option(min=1, help="Stop after this many.")]

_TABLE_ROWS = 100


@cli.command("list")
def list_dead_letters(
    handler: Handler = None,
    task_id: TaskIds = None,
    limit: Limit = None,
    as_json: Json = False,
    namespace: Namespace = None,
    bootstrap_servers: Servers = None,
) -> None:
    """List dead letters: the newest hundred as a table, or all with --json."""
    from heapq import nlargest

    from kafka_retry.cli import output
    from kafka_retry.operate.dead_letters import dead_letters
    from kafka_retry.operate.filters import Filter

    settings = settings_for(namespace, bootstrap_servers=bootstrap_servers)
    letters = dead_letters(settings, Filter(handler, frozenset(task_id or ()), limit))
    if as_json:
        output.print_json(_record(letter.event) for letter in letters)
        return
    total = 0
    counted = (letter.event for letter in letters if (total := total + 1))
    newest = [_record(e) for e in nlargest(limit or _TABLE_ROWS, counted, key=lambda e: e["at"])]
    if newest:
        columns = "task_id", "handler", "key", "attempts", "died_at"
        output.print_table(
            ("Task", "Handler", "Key", "Attempts", "Died", "Error"),
            ([*(r[name] for name in columns), output.error_of(r) or r["reason"]] for r in newest),
        )
    shown = f" (the newest {len(newest)} are shown)" if total > len(newest) else ""
    typer.echo(f"Dead letters: {total:,}{shown}")


@cli.command()
def replay(
    handler: Handler = None,
    task_id: TaskIds = None,
    everything: Annotated[bool, typer.Option("--all", help="Every dead letter.")] = False,
    limit: Limit = None,
    as_json: Json = False,
    namespace: Namespace = None,
    bootstrap_servers: Servers = None,
) -> None:
    """Send dead letters to the workers again. Each keeps its id and starts its rule afresh."""
    from kafka_retry.cli import output
    from kafka_retry.operate import dead_letters
    from kafka_retry.operate.filters import Filter

    if handler is None and not (task_id or everything):
        raise ConfigError("say what to replay: --handler, --task-id or --all")
    settings = settings_for(namespace, bootstrap_servers=bootstrap_servers)
    wanted = Filter(handler, frozenset(task_id or ()), limit)
    replayed = 0
    try:
        for count in dead_letters.replay(settings, wanted):
            replayed += count
    finally:
        if as_json:
            output.print_json([{"replayed": replayed}])
        else:
            typer.echo(f"Replayed: {replayed:,}")
    if replayed < len(wanted.task_ids) and not limit:
        raise Unavailable(f"{len(wanted.task_ids) - replayed} of the task ids name no dead letter")


def _record(event: "Event") -> dict[str, Any]:
    from base64 import b64encode

    from kafka_retry.wire.codec import looks_like_event

    return {
        "task_id": event["task_id"],
        "handler": event["handler"],
        "key": event["key"] or None,
        "arguments": event["arguments"] or None,
        "attempts": event["attempt"],
        "generation": event["generation"],
        "died_at": datetime.fromtimestamp(event["at"], UTC),
        "reason": event["reason"],
        "error_type": event["error_type"] or None,
        "error_message": event["error_message"] or None,
        # A damaged event may hold secrets.
        "raw": None if looks_like_event(event["raw"]) else b64encode(event["raw"]).decode() or None,
    }
