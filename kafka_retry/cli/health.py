"""`kafka-retry status`, `doctor` and `check`."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from kafka_retry.cli.options import Json, Target
lazy from kafka_retry.app import runtime_of
lazy from kafka_retry.cli import output
lazy from kafka_retry.cli.run import configured_app
lazy from kafka_retry.kafka import groups
lazy from kafka_retry.kafka.cluster import connect
lazy from kafka_retry.operate.doctor import examine
lazy from kafka_retry.operate.fit import misfits
lazy from kafka_retry.operate.status import status as read_status
lazy from kafka_retry.targets import declare_targets

_HEADINGS = {"held": "Held, since no worker can run them"}


def status(target: Target, as_json: Json = False) -> None:
    """Show the backlog of each tier and topic, workers, dead letters, breakers and overrides."""
    groups.isolate([settings := target.settings()])
    found = asdict(read_status(settings))
    if as_json:
        output.print_json([found])
        return
    tiers = [
        tier | {"oldest_overdue": f"{tier['oldest_overdue']:,.1f}s" if tier["overdue"] else None}
        for tier in found["tiers"]
    ]
    output.print_records(tiers, ("topic", "waiting", "overdue", "oldest_overdue"), False, " ")
    counts = {name: found[name] for name in ("dead_letters", "sinks", "sink_lag")}
    output.print_fields({"workers": len(found["workers"])} | counts)
    if not found["exact"]:
        typer.echo("The backlog is large, so these counts may include cancelled tasks.")
    if found["advice"]:
        typer.echo(f"warning: {found['advice']}")
    if lost := found["history_lost"]:
        typer.echo(f"error: {lost:,} history events expired before a sink read them")
    for handler in found["consumed"]:
        _print_consumed(handler)
    for part in "held", "workers", "open_breakers", "overrides":
        if rows := found[part]:
            typer.echo(f"\n{_HEADINGS.get(part) or output.heading(part)}")
            output.print_records(rows, list(rows[0]), False)


def _print_consumed(found: dict[str, Any]) -> None:
    output.console().print(output.text(f"\n{found['handler']}, as the group {found['group']}"))
    lags = [{"topic": topic, "lag": lag} for topic, lag in found["lag"].items()]
    output.print_records(lags, ("topic", "lag"), False)
    fields = {name: found[name] for name in ("workers", "blocked_keys", "waiting_records")}
    unknown = found["why_unknown"] and f"unknown: {found['why_unknown']}"
    output.print_fields(fields | ({"blocked_keys": unknown} if unknown else {}))
    for each in found["stopped"]:
        where = f" {each['topic']}[{each['partition']}]" if each["topic"] else ""
        output.console().print(output.text(f"error: it is not reading{where}: {each['why']}"))
    columns = "key", "topic", "partition", "behind", "since", "first", "task_id"
    output.print_records(found["oldest_blocked"], columns, False)


def doctor(target: Target, as_json: Json = False) -> None:
    """Check connection, permissions, topics, clock and database. Exits with 1 on an error."""
    findings = [asdict(finding) for finding in examine(target.settings())]
    output.print_records(findings, ("check", "level", "text", "fix"), as_json, clip=False)
    raise typer.Exit(any(finding["level"] == "error" for finding in findings))


def check(
    target: Target,
    path: Annotated[str | None, typer.Argument(metavar="[MODULE:APP]")] = None,
    as_json: Json = False,
) -> None:
    """Read the waiting tasks and dead letters. Exits with 1 if this code could not run some."""
    declare_targets(app := configured_app(path, vars(target)))
    app.check()
    with connect(app.settings) as cluster:
        if app.settings.topics.control not in cluster.topic_sizes():  # as at a first deploy
            typer.echo(f"The namespace {app.settings.namespace} has no topics yet.", err=True)
            return
        found, read = misfits(cluster, runtime_of(app).handlers.values())
    total = sum(each.waiting + each.dead for each in found)
    columns, summary = (
        ("handler", "waiting", "dead", "example", "reason"),
        f"Of {read:,} tasks, this code could not run {total:,}.",
    )
    output.print_records(list(map(asdict, found)), columns, as_json, summary, clip=False)
    raise typer.Exit(bool(found))
