"""`kafka-retry config`, `pause` and `resume`: live control."""

from typing import Annotated

import typer

from kafka_retry.cli.options import Commands, Json, Target
from kafka_retry.core.errors import ConfigError
lazy from kafka_retry.cli import output
lazy from kafka_retry.operate import config

cli = Commands("Change how handlers retry, with no restart.")

Scope = Annotated[str | None, typer.Option(help="Without this, the whole namespace.")]
Name = Annotated[str, typer.Argument(metavar="HANDLER")]
Lane = Annotated[str | None, typer.Option(help="Only this lane.")]


@cli.add
def set_(
    target: Target,
    values: Annotated[list[str], typer.Argument(metavar="SETTING=VALUE...")],
    handler: Scope = None,
    lane: Lane = None,
    as_json: Json = False,
) -> None:
    """Set rule, attempts, timeout, concurrency, rate, retries (local|kafka) or enabled (on|off)."""
    if bare := [value for value in values if "=" not in value]:
        raise ConfigError(f"write SETTING=VALUE, as in rate=200/s, not {bare[0]!r:.60}")
    pairs = dict(value.split("=", 1) for value in values)
    _say(config.set_values(target.settings(), handler, pairs, lane=_lane(lane)), as_json)


@cli.add
def unset(
    target: Target,
    names: Annotated[list[str], typer.Argument(metavar="SETTING...")],
    handler: Scope = None,
    lane: Lane = None,
    as_json: Json = False,
) -> None:
    """Go back to what the code says."""
    _say(config.unset(target.settings(), handler, names, lane=_lane(lane)), as_json)


@cli.add
def show(target: Target, handler: Scope = None, as_json: Json = False) -> None:
    """Show the live settings and pauses that are in force."""
    rows = config.overrides(control := config.current(target.settings()))
    if handler:
        rows = [row for row in rows if row["handler"] in (None, *control.names(handler))]
    columns = "handler", "setting", "value", "by", "at"
    output.print_records(rows, columns, as_json, "" if rows else "Nothing is overridden.")


@cli.add
def log(target: Target, as_json: Json = False) -> None:
    """Show who changed what, and when."""
    rows = config.changes(config.current(target.settings()))
    output.print_records(
        rows, ("at", "by", "handler", "what"), as_json, "" if rows else "No changes."
    )


def pause(target: Target, handler: Name, lane: Lane = None, as_json: Json = False) -> None:
    """Start no more of a handler's tasks. They wait, and spend no attempts."""
    _say(config.pause(target.settings(), handler, _lane(lane)), as_json)


def resume(target: Target, handler: Name, lane: Lane = None, as_json: Json = False) -> None:
    """End a pause. Its tasks come back within a minute."""
    _say(config.resume(target.settings(), handler, _lane(lane)), as_json)


def _lane(lane: str | None) -> str:
    if lane == "":
        raise ConfigError("--lane is empty")
    return lane or ""


def _say(change: str, as_json: bool) -> None:
    if as_json:
        output.print_json([{"changed": change}])
    else:
        output.console().print(output.text(change))
