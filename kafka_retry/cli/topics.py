"""`kafka-retry topics`: create, print and check a namespace's topics."""

from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Literal

import typer

from kafka_retry.cli.options import Commands, Json, Target
from kafka_retry.core.errors import Unavailable
lazy from kafka_retry.app import runtime_of
lazy from kafka_retry.cli import manifests, output
lazy from kafka_retry.cli.run import configured_app
lazy from kafka_retry.core.control import DATABASE
lazy from kafka_retry.handlers.consuming import TopicHandler
lazy from kafka_retry.kafka import clients, topic_checks, topics
lazy from kafka_retry.kafka.acls import ROLES, Acl, least_acls
lazy from kafka_retry.kafka.cluster import connect
lazy from kafka_retry.kafka.control import group_claim
lazy from kafka_retry.kafka.subscriptions import Subscription
lazy from kafka_retry.operate import sources, this_user
lazy from kafka_retry.operate.config import order
lazy from kafka_retry.wire.entries import remove

cli = Commands("Create, print and check a namespace's topics.")

Format = Annotated[Literal["text", "terraform", "strimzi"], typer.Option()]
Cluster = Annotated[str, typer.Option(help="The name of Strimzi's Kafka resource.")]


@cli.add
def create(target: Target) -> None:
    """Create the topics that are missing, even those that no feature has needed yet."""
    settings = target.settings()
    with clients.admin(settings) as admin:
        created = topics.create_missing(admin, settings, plans=topics.plan(settings))
    typer.echo("\n".join(f"Created {name}" for name in created) or "All topics exist.")


@cli.add
def print_(
    target: Target, format: Format = "text", cluster: Cluster = "kafka", as_json: Json = False
) -> None:
    """Print the topics and their settings, without connecting."""
    plans, replicas = topics.plan(settings := target.settings()), settings.replicas or 3
    if as_json:
        output.print_json(map(asdict, plans))
    elif format == "terraform":
        typer.echo(manifests.terraform_topics(plans, replicas))
    elif format == "strimzi":
        typer.echo(manifests.strimzi_topics(plans, replicas, cluster))
    else:
        for plan in plans:
            config = " ".join(f"{key}={value}" for key, value in plan.config_for(replicas).items())
            typer.echo(f"{plan.name} partitions={plan.partitions} replicas={replicas} {config}")


@cli.add
def acls(
    target: Target,
    path: Annotated[
        str | None, typer.Argument(metavar="[MODULE:APP]", help="For the topics that it consumes.")
    ] = None,
    role: Literal["caller", "worker", "sink", "operator"] | None = None,
    format: Format = "text",
    cluster: Cluster = "kafka",
    as_json: Json = False,
) -> None:
    """Print the least ACLs of each role, without connecting."""
    app = configured_app(path, vars(target))
    settings, handlers = app.settings, runtime_of(app).handlers.values()
    consumed = [each.subscription for each in handlers if isinstance(each, TopicHandler)]
    consumed += [
        Subscription.of(name, each.consume, each.group, settings)
        for name, each in settings.handlers.items()
        if each.consume is not None
    ]
    roles = [role] if role else ROLES
    found = [acl for each in roles for acl in least_acls(settings, each, consumed)]
    if as_json or format == "text":
        output.print_records([acl._asdict() for acl in found], Acl._fields, as_json, clip=False)
    elif format == "terraform":
        typer.echo(manifests.terraform_acls(found, settings.namespace))
    else:
        typer.echo(manifests.strimzi_users(found, settings.namespace, cluster))


@cli.add
def check(target: Target) -> None:
    """Compare the topics with what they should be. Exits with 1 if anything is wrong."""
    settings = target.settings()
    with clients.admin(settings) as admin:
        problems = list(topic_checks.check(admin, topics.read_configs(admin, settings), settings))
    typer.echo("\n".join(map(str, problems)) or "All topics are as they should be.")
    raise typer.Exit(1 if problems else 0)


@cli.add
def apply(target: Target) -> None:
    """Change the settings that `check` finds wrong, and no others."""
    settings = target.settings()
    with clients.admin(settings) as admin:
        found = topic_checks.check(admin, topics.read_configs(admin, settings), settings)
        topic_checks.apply(admin, problems := [problem for problem in found if problem.fix])
    typer.echo("\n".join(f"Mended {problem}" for problem in problems) or "Nothing to change.")


@cli.add
def grow(
    target: Target,
    partitions: Annotated[int, typer.Option(min=1, help="For each topic. Kafka cannot undo it.")],
) -> None:
    """Add partitions, so that more workers and sinks can share the work. Nothing need stop."""
    with connect(settings := target.settings()) as cluster:
        cluster.partitions(settings.topics.control)  # which names a mistyped namespace
        grown = topics.grow(cluster.admin, settings, partitions)
        with suppress(Unavailable):  # workers would find them within ten seconds
            cluster.announce_topics()
    typer.echo(f"Topics that grew to {partitions} partitions: {len(grown)}")


@cli.add
def claim(target: Target) -> None:
    """Hand the namespace to this group, and the next worker's database. Stop the old first."""
    settings = target.settings()
    writes = group_claim(settings, this_user()), remove(settings.topics, (DATABASE,))
    order(settings, writes, "", "claimed for another group or database", None)
    typer.echo(f"{settings.namespace} is now worked by the group {settings.group('workers')}.")


@cli.add
def seek(
    target: Target,
    handler: Annotated[str, typer.Argument(metavar="HANDLER")],
    position: Annotated[str, typer.Argument(metavar="earliest|latest|OFFSET")],
    topic: Annotated[str | None, typer.Option(help="Only in this topic.")] = None,
    partition: Annotated[int | None, typer.Option(help="Only in this partition.")] = None,
) -> None:
    """Say where a handler goes on in partitions that it has stopped reading."""
    chosen = sources.seek(target.settings(), handler, position, topic, partition)
    for (name, number), offset in sorted(chosen.items()):
        typer.echo(f"{name}[{number}] goes on at offset {offset}")
