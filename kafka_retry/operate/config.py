"""Live settings and pauses, and the record of who changed what."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from kafka_retry.core.control import CHANGE, CONFIG, HANDLER, LANE_RATE, PAUSE, Control, Key
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.overrides import check_field, parse_override, short_rate
from kafka_retry.core.rules import parse_rule
from kafka_retry.handlers.options import check_name
from kafka_retry.kafka.cluster import Cluster, cluster_at, connect
from kafka_retry.kafka.control import read_control
from kafka_retry.operate import this_user
from kafka_retry.operate.names import resolve_handler
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import put, remove
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write


def current(settings: Settings) -> Control:
    with connect(settings) as cluster:
        return read_control(cluster)


def set_values(
    settings: Settings | Cluster,
    handler: str | None,
    values: Mapping[str, str],
    actor: str | None = None,
    lane: str = "",
) -> str:
    """For a lane, a handler, or else the namespace. If any is invalid, none is published."""
    _check_lane(handler, lane, values)
    texts = {field: text.strip() for field, text in values.items()}
    if "rule" in texts:
        zone = (settings if isinstance(settings, Settings) else settings.settings).timezone
        texts["rule"] = parse_rule(texts["rule"], zone).text
    for field, text in texts.items():
        parse_override(field, text)
    texts |= {field: texts[field].lower() for field in ("enabled", "retries") if field in texts}
    texts |= {"rate": short_rate(texts["rate"])} if "rate" in texts else {}
    what = ", ".join(f"{field}={text}" for field, text in texts.items())
    with _about(settings, handler, lane) as (cluster, names):
        who, topics = actor or this_user(), cluster.settings.topics
        writes = [put(topics, _key(names[0], f, lane), text, who) for f, text in texts.items()]
        return order(cluster, writes, names[0], f"set {what}{_in(lane)}", who)


def unset(
    settings: Settings | Cluster,
    handler: str | None,
    fields: list[str],
    actor: str | None = None,
    lane: str = "",
) -> str:
    _check_lane(handler, lane, fields)
    for field in fields:
        check_field(field)
    with _about(settings, handler) as (cluster, names):
        topics = cluster.settings.topics
        writes = [remove(topics, _key(name, field, lane)) for name in names for field in fields]
        return order(cluster, writes, names[0], f"unset {', '.join(fields)}{_in(lane)}", actor)


def pause(
    settings: Settings | Cluster, handler: str, lane: str = "", actor: str | None = None
) -> str:
    with _about(settings, handler, lane) as (cluster, names):
        write = put(cluster.settings.topics, (PAUSE, names[0], lane), True, actor or this_user())
        return order(cluster, [write], names[0], f"paused lane {lane}" if lane else "paused", actor)


def resume(
    settings: Settings | Cluster, handler: str, lane: str = "", actor: str | None = None
) -> str:
    with _about(settings, handler) as (cluster, names):
        if not any((name, lane) in read_control(cluster).all(PAUSE) for name in names):
            raise ConfigError("there is no such pause; `kafka-retry config show` lists them")
        writes = [remove(cluster.settings.topics, (PAUSE, name, lane)) for name in names]
        return order(
            cluster, writes, names[0], f"resumed lane {lane}" if lane else "resumed", actor
        )


def order(
    settings: Settings | Cluster,
    writes: Iterable[Write],
    handler: str,
    what: str,
    actor: str | None,
) -> str:
    """Publish entries, after the record of them. Returns that record in words."""
    change = {"handler": handler, "what": what}
    with cluster_at(settings) as cluster:
        cluster.partitions(cluster.settings.topics.control)  # which names a mistyped namespace
        record = put(cluster.settings.topics, (CHANGE, new_id()), change, actor or this_user())
        cluster.publish([record, *writes])
        return f"{handler or cluster.settings.namespace}: {what}"


def overrides(control: Control) -> list[dict[str, Any]]:
    """The live settings and pauses that are in force."""
    settings = [(handler, field, e.value, e) for (handler, field), e in control.all(CONFIG).items()]
    settings += [
        (handler, f"rate{_in(lane)}", entry.value, entry)
        for (handler, lane), entry in control.all(LANE_RATE).items()
    ]
    pauses = [
        (handler, "paused", f"lane {lane}" if lane else "yes", entry)
        for (handler, lane), entry in control.all(PAUSE).items()
    ]
    return [
        {
            "handler": control.names(handler)[0] or None,
            "setting": field,
            "value": value,
            "by": e.by,
            "at": _when(e.at),
        }
        for handler, field, value, e in sorted(settings + pauses)
    ]


def changes(control: Control) -> list[dict[str, Any]]:
    """The newest first."""
    entries = sorted(control.all(CHANGE).values(), key=lambda entry: -entry.at)
    return [
        {
            "at": _when(e.at),
            "by": e.by,
            "handler": e.value["handler"] or None,
            "what": e.value["what"],
        }
        for e in entries
    ]


@contextmanager
def _about(
    settings: Settings | Cluster, handler: str | None, new_lane: str = ""
) -> Iterator[tuple[Cluster, Key]]:
    """With all of the handler's names, or for the whole namespace the empty one."""
    if handler is not None:
        check_name(handler)
    with cluster_at(settings) as cluster:
        control = read_control(cluster)
        orders = (key for kind in (CONFIG, PAUSE, LANE_RATE) for key in control.all(kind))
        if handler and all(key[0] != handler for key in orders):
            resolve_handler(cluster, control, handler)
        names = control.names(handler or "")
        declared = control.all(HANDLER).get(names[:1])
        if new_lane and declared and "lane" not in declared.value:
            raise ConfigError(f"{names[0]} has no lanes")
        yield cluster, names


def _check_lane(handler: str | None, lane: str, fields: Iterable[str]) -> None:
    if lane and (not handler or set(fields) != {"rate"}):
        raise ConfigError("a lane needs its handler, and can be given only a rate")


def _key(handler: str, field: str, lane: str) -> Key:
    return (LANE_RATE, handler, lane) if lane else (CONFIG, handler, field)


def _in(lane: str) -> str:
    return f" in lane {lane}" if lane else ""


def _when(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)
