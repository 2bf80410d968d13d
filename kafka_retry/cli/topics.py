"""`kafka-retry topics`: create, print and check a namespace's topics."""

import time

import typer

from kafka_retry.cli.options import Json, Namespace, Servers, group, settings_for

cli = group("Create, print and check a namespace's topics.")


@cli.command()
def create(namespace: Namespace = None, bootstrap_servers: Servers = None) -> None:
    """Create the topics that are missing."""
    from kafka_retry.kafka import clients, topics

    settings = settings_for(namespace, bootstrap_servers=bootstrap_servers)
    with clients.admin(settings) as admin:
        created = topics.create_missing(admin, settings)
    typer.echo("\n".join(f"Created {name}" for name in created) or "All topics exist.")


@cli.command("print")
def print_topics(as_json: Json = False, namespace: Namespace = None) -> None:
    """Print the topics and their settings, without connecting."""
    from dataclasses import asdict

    from kafka_retry.cli import output
    from kafka_retry.kafka import topics

    plans = topics.plan(settings_for(namespace))
    if as_json:
        output.print_json(map(asdict, plans))
        return
    for plan in plans:
        config = " ".join(f"{key}={value}" for key, value in plan.config.items())
        typer.echo(f"{plan.name} partitions={plan.partitions} {config}")


@cli.command()
def check(namespace: Namespace = None, bootstrap_servers: Servers = None) -> None:
    """Compare the topics with what they should be. Exits with 1 if anything is wrong."""
    from kafka_retry.kafka import clients, topics

    settings = settings_for(namespace, bootstrap_servers=bootstrap_servers)
    with clients.admin(settings) as admin:
        problems = list(topics.check(topics.read_configs(admin, settings), settings))
    typer.echo("\n".join(map(str, problems)) or "All topics are as they should be.")
    raise typer.Exit(1 if problems else 0)


@cli.command()
def claim(namespace: Namespace = None, bootstrap_servers: Servers = None) -> None:
    """Hand the namespace to the worker group in the settings. Stop the old group first."""
    from contextlib import closing

    from kafka_retry.kafka.control import group_claim
    from kafka_retry.kafka.publisher import KafkaPublisher

    settings = settings_for(namespace, bootstrap_servers=bootstrap_servers)
    with closing(KafkaPublisher(settings)) as publisher:
        publisher.publish([group_claim(settings)], time.monotonic() + settings.publish_timeout)
    typer.echo(f"{settings.namespace} is now worked by the group {settings.group('workers')}.")
