"""`kafka-retry keys` and `erase`."""

import sys
from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from kafka_retry.cli.options import Commands, DryRun, Json, Target, Yes
from kafka_retry.core.errors import ConfigError
lazy from kafka_retry.cli import output
lazy from kafka_retry.keyring import new_key
lazy from kafka_retry.operate import keys
lazy from kafka_retry.operate.erase import Erasure
lazy from kafka_retry.operate.erase import erase as erase_stored

cli = Commands("Make encryption keys, and see which are still needed.")


@cli.add
def new() -> None:
    """Print a new key for encryption_keys."""
    typer.echo(new_key())


@cli.add
def status(target: Target, as_json: Json = False) -> None:
    """Count what each key encrypts. Exits with 1 if one that is needed is missing here."""
    found = keys.status(target.settings())
    rows = (
        found if as_json else [row | {"needed": "yes" if row["needed"] else "no"} for row in found]
    )
    output.print_records(
        rows, ("key", "role", "needed", *keys.COUNTS), as_json, "" if rows else "No keys."
    )
    raise typer.Exit(any(row["role"] == "missing" for row in found))


def erase(
    target: Target,
    key: Annotated[str | None, typer.Option(help="Every task with this business key.")] = None,
    text: Annotated[
        str | None, typer.Option(help="Or with these whole words in its arguments.")
    ] = None,
    handler: Annotated[str | None, typer.Option(help="Only this handler's.")] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Cancel one person's tasks, remove their dead letters, and delete their rows."""

    def in_words(found: Erasure) -> str:
        return f"{found.tasks:,} tasks ({found.open:,} open, {found.dead_letters:,} dead letters)"

    run = partial(erase_stored, target.settings(), key=key, text=text, handler=handler)
    if not (yes or dry_run) and (found := run(dry_run=True)).tasks:
        if not sys.stdin.isatty():
            raise ConfigError(f"this would erase {in_words(found)}; add --yes to go ahead")
        typer.confirm(f"Erase {in_words(found)}, for good?", abort=True, err=True)
    found = run(dry_run=dry_run)
    if as_json:
        output.print_json([asdict(found) | {"dry_run": dry_run}])
        return
    typer.echo(f"{'Would erase' if dry_run else 'Erased'}: {in_words(found)}")
    if found.gone_from_kafka_by:
        typer.echo(f"The last copy leaves Kafka by {found.gone_from_kafka_by:%Y-%m-%d %H:%M} UTC.")
    else:
        typer.echo("Some topic keeps its records for ever; see `kafka-retry topics check`.")
