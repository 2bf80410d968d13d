"""`kafka-retry dlt`: dead letters, from Kafka alone."""

import sys
from contextlib import nullcontext, redirect_stdout
from dataclasses import asdict, replace
from datetime import UTC, datetime
from heapq import nlargest
from itertools import islice
from math import inf
from pathlib import Path
from typing import Annotated

import typer

from kafka_retry.cli.bulk import Bulk
from kafka_retry.cli.options import Commands, Json, Target, Which, task_id_from
from kafka_retry.core.errors import ConfigError, Unavailable
lazy from kafka_retry.cli import output
lazy from kafka_retry.core.filters import Filter
lazy from kafka_retry.core.jsontext import dumps
lazy from kafka_retry.core.overrides import parse_override
lazy from kafka_retry.operate import config, dead_letters, fit, foreign
lazy from kafka_retry.operate.repair import Repairs
lazy from kafka_retry.settings import Settings

cli = Commands("Look at, replay and discard dead letters.")

Topic = Annotated[str | None, typer.Option(help="Another framework's dead-letter topic.")]

_TABLE_ROWS = 100
_LOOKED_AT = 10_000  # before a replay, for those that could not run


@cli.add
def summary(target: Target, which: Which, topic: Topic = None, as_json: Json = False) -> None:
    """Count dead letters by handler and error, whatever the ids and numbers in its message."""
    groups = dead_letters.summarise(
        output.counting(dead_letters.dead_letters(target.settings(), which.filter(), topic))
    )
    records = [
        asdict(group)
        | {n: datetime.fromtimestamp(getattr(group, n), UTC) for n in ("first", "last")}
        for group in groups
    ]
    columns = "count", "handler", "cause", "first", "last"
    output.print_records(
        records, columns, as_json, f"Dead letters: {sum(g.count for g in groups):,}"
    )


@cli.add
def list_(target: Target, which: Which, topic: Topic = None, as_json: Json = False) -> None:
    """List dead letters: the newest hundred as a table, or all with --json."""
    letters = dead_letters.dead_letters(target.settings(), which.filter(), topic)
    if as_json:
        output.print_json(dead_letters.as_record(letter.event) for letter in letters)
        return
    total = 0
    counted = (letter.event for letter in output.counting(letters) if (total := total + 1))
    newest = map(
        dead_letters.as_record, nlargest(which.limit or _TABLE_ROWS, counted, key=lambda e: e["at"])
    )
    rows = [record | {"error": output.error_of(record) or record["reason"]} for record in newest]
    shown = f" (the newest {len(rows)} are shown)" if total > len(rows) else ""
    columns = "task_id", "handler", "key", "attempts", "died_at", "error"
    if hidden := next(filter(None, (row.get("not_shown") for row in rows)), ""):
        shown += f"\nNot shown: {hidden}"
    output.print_records(rows, columns, False, f"Dead letters: {total:,}{shown}")


@cli.add
def show(
    target: Target,
    which: Which,
    one: Annotated[str | None, typer.Argument(parser=task_id_from, metavar="[TASK_ID]")] = None,
    topic: Topic = None,
    reveal: Annotated[
        bool, typer.Option("--reveal", help="Its error's hidden text too. This goes on record.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show a dead letter in full: the first that matches, unless --limit says more."""
    settings = target.settings()
    wanted = replace(
        which, task_id=[one] if one else which.task_id, limit=which.limit or 1
    ).filter()
    if not (events := [dead.event for dead in dead_letters.dead_letters(settings, wanted, topic)]):
        raise Unavailable("no dead letter matches")
    for event in events:
        record = dead_letters.as_record(event, settings.history_headers)
        record = dead_letters.reveal(settings, event) if reveal and not topic else record
        if as_json:
            output.print_json([record | {"traceback": event["traceback"] or None}])
        else:
            arguments = record["arguments"]
            output.print_fields(
                record
                | {"arguments": event["arguments"] if arguments is None else dumps(arguments)}
            )
            output.console().print(output.text(f"\n{event['traceback']}"))


@cli.add
def export(
    target: Target,
    which: Which,
    file: Annotated[Path | None, typer.Option("--output", "-o", help="Or standard output.")] = None,
    topic: Topic = None,
) -> None:
    """Write dead letters as JSON Lines, to edit and then replay with --from-file."""
    letters = output.counting(dead_letters.dead_letters(target.settings(), which.filter(), topic))
    try:  # never over a file, which may hold an hour's edits
        stream = file.open("x", encoding="utf-8") if file else nullcontext(sys.stdout)
    except OSError as error:
        raise ConfigError(f"cannot create {file}: {error.strerror}") from None
    with stream as opened, redirect_stdout(opened):
        output.print_json(dead_letters.as_record(letter.event) for letter in letters)


@cli.add
def replay(
    target: Target,
    which: Which,
    bulk: Bulk,
    rate: Annotated[str | None, typer.Option(help="At most this, as in 200 or 30/m.")] = None,
    from_file: Annotated[Path | None, typer.Option(help="An export, edited or not.")] = None,
    topic: Topic = None,
    to: Annotated[str | None, typer.Option(help="With --topic: instead of the original.")] = None,
) -> None:
    """Send dead letters to be run again. Each keeps its id and starts its rule afresh."""
    settings, wanted = target.settings(), which.filter()
    pace = parse_override("rate", rate) if rate is not None else inf
    repairs = Repairs(from_file) if from_file else None
    if repairs:  # so that a bad line is named before anything is sent
        for letter in dead_letters.matching(settings, wanted, topic, repairs):
            repairs.apply(letter.event)
    if not (topic or repairs):
        _warn_of_holds(settings, wanted)
    if topic and to != "":
        _name_the_readers(settings, wanted, topic, to)
    done = bulk.run(
        "replay",
        "replayed",
        wanted,
        lambda wanted: dead_letters.matching(settings, wanted, topic, repairs),
        lambda wanted: dead_letters.replay(
            settings, wanted, rate=pace, repairs=repairs, topic=topic, to=to
        ),
        ask=not wanted.task_ids,
    )
    if repairs and done < len(repairs):
        typer.echo(f"Lines that match no dead letter now: {len(repairs) - done:,}", err=True)
    _check_all_found(wanted, done)


@cli.add
def discard(target: Target, which: Which, bulk: Bulk, topic: Topic = None) -> None:
    """Take dead letters off the list for good. History keeps them."""
    settings, wanted = target.settings(), which.filter()
    done = bulk.run(
        "discard",
        "discarded",
        wanted,
        lambda wanted: dead_letters.matching(settings, wanted, topic),
        lambda wanted: dead_letters.discard(settings, wanted, topic=topic),
        ask=not wanted.task_ids,
    )
    _check_all_found(wanted, done)


def _warn_of_holds(settings: Settings, wanted: Filter) -> None:
    first = replace(wanted, limit=min(wanted.limit or _LOOKED_AT, _LOOKED_AT))
    groups = dead_letters.summarise(dead_letters.matching(settings, first))
    for text in islice(fit.would_be_held(config.current(settings), groups), 5):
        typer.echo(f"warning: {output.text(text)}", err=True)


def _name_the_readers(settings: Settings, wanted: Filter, topic: str, to: str | None) -> None:
    """A record that is written again reaches every group, not only the one that failed on it."""
    letters = dead_letters.matching(settings, wanted, topic)
    names = {to or letter.event["handler"] for letter in letters} - {""}
    for name, groups in foreign.readers_of(settings, names).items():
        known = ", ".join(groups) or "none that this user may see"
        typer.echo(output.text(f"Every group that reads {name} gets them: {known}").plain, err=True)


def _check_all_found(wanted: Filter, done: int) -> None:
    if done < len(wanted.task_ids) and not wanted.limit:
        raise Unavailable(f"{len(wanted.task_ids) - done} of the task ids name no dead letter")
