"""The `kafka-retry` command. Commands import lazily what they need, so that `--help` is quick."""

import sys

import typer

from kafka_retry.cli import config, dlt, health, local, run, secrets, serve, submit, tasks, topics
from kafka_retry.cli.options import Commands
from kafka_retry.core.errors import ConfigError, Unavailable

cli = Commands("Durable, non-blocking retries on Kafka.")
cli.add(run.worker)
cli.add(run.sink)
cli.add(run.relay)
cli.add(serve.serve)
cli.add(submit.submit)
cli.add(health.status)
cli.add(health.doctor)
cli.add(health.check)
cli.add(config.pause)
cli.add(config.resume)
cli.add(secrets.erase)
cli.add(run.migrate)
cli.add(local.broker)
cli.add(local.demo)
cli.add_typer(tasks.cli, name="tasks")
cli.add_typer(dlt.cli, name="dlt")
cli.add_typer(config.cli, name="config")
cli.add_typer(topics.cli, name="topics")
cli.add_typer(secrets.cli, name="keys")


def main() -> None:
    try:
        cli(prog_name="kafka-retry")
    except (ConfigError, Unavailable) as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
