"""The `kafka-retry` command. Each command imports what it needs, so that `--help` is quick."""

import sys

import typer

from kafka_retry.cli import dlt, local, run, tasks, topics
from kafka_retry.cli.options import group
from kafka_retry.core.errors import ConfigError, Unavailable

cli = group("Durable, non-blocking retries on Kafka.")
cli.command()(run.worker)
cli.command()(run.sink)
cli.command()(local.broker)
cli.command()(local.demo)
cli.add_typer(tasks.cli, name="tasks")
cli.add_typer(dlt.cli, name="dlt")
cli.add_typer(topics.cli, name="topics")


def main() -> None:
    try:
        cli(prog_name="kafka-retry")
    except (ConfigError, Unavailable) as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
