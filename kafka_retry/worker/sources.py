"""Each consuming handler's entry on the control topic, and the checks before it starts."""

from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from kafka_retry.core.control import Control
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.hosts import is_loopback
from kafka_retry.core.order import source_id
from kafka_retry.handlers.consuming import TopicHandler
from kafka_retry.handlers.handler import Handler
from kafka_retry.settings import Settings
lazy from kafka_retry.db import blocked, database

Sources = dict[str, dict[str, Any]]  # by handler


def describe_sources(
    settings: Settings, handlers: Iterable[Handler], control: Control, sizes: Mapping[str, int]
) -> Sources:
    """`sizes` has the number of partitions of each topic that exists."""
    sources: Sources = {}
    taken = {settings.group(role): f"the {role}" for role in ("workers", "sinks")}
    for handler in handlers:
        if isinstance(handler, TopicHandler):
            source = _describe(settings, handler, control.source(handler.name), sizes)
            if other := taken.get(source["group"]):
                raise ConfigError(
                    f"handler {handler.name!r}: the group {source['group']} is that of {other}"
                )
            sources[handler.name], taken[source["group"]] = source, handler.name
    return sources


def check_database(settings: Settings, handlers: Iterable[Handler]) -> None:
    """The key table has the only copy of waiting records, so it must outlive this machine."""
    is_default = settings.database_url == Settings.model_fields["database_url"].default
    servers = (
        server.strip().rpartition("://")[2] for server in settings.bootstrap_servers.split(",")
    )
    if is_default and not all(is_loopback(urlsplit(f"//{each}").hostname) for each in servers):
        for handler in handlers:
            if handler.is_ordered:
                raise ConfigError(
                    f"handler {handler.name!r} keeps records that wait for their turn in the "
                    "database: set database_url to one that all workers share, or give it "
                    "ordered=False"
                )


def check_none_stranded(settings: Settings, control: Control, sources: Sources) -> None:
    """A handler that gives up its order, or its group, would leave waiting records behind."""
    for name, source in sources.items():
        before = control.source(name)
        if before.get("ordered") and not (source["ordered"] and source["group"] == before["group"]):
            engine = database.connect(settings.database_url)
            database.migrate(engine)
            with database.transaction(engine) as connection:
                keys, _ = blocked.totals(connection, source_id(settings.namespace, before["group"]))
            engine.dispose()
            if keys:
                raise ConfigError(
                    f"handler {name!r} has {keys:,} blocked keys, so it must stay ordered and in "
                    f"the group {before['group']} until they have run or are cancelled"
                )


def _describe(
    settings: Settings, handler: TopicHandler, before: dict[str, Any], sizes: Mapping[str, int]
) -> dict[str, Any]:
    wanted = handler.subscription
    group = wanted.group or before.get("group") or wanted.default_group(settings)
    topics = wanted.written
    # `start` is for the partitions that a topic had when the handler first named it.
    first = before["first"] if before.get("group") == group else {}
    if (before.get("group"), before.get("topics")) != (group, topics):
        first = {topic: sizes.get(topic, 0) for topic in wanted.choose(sizes, settings)} | first
    return {"group": group, "topics": topics, "ordered": handler.is_ordered, "first": first}
