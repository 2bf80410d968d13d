"""Whether stored tasks could run: on an app's code, or on the workers that there are."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from kafka_retry.core.control import Control
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import Event, is_locked, is_task
from kafka_retry.core.rules import parse_rule
from kafka_retry.handlers.arguments import Unfit
from kafka_retry.handlers.consuming import TopicHandler
from kafka_retry.handlers.handler import Handler
from kafka_retry.handlers.payloads import Unreadable
from kafka_retry.handlers.records import record_of
from kafka_retry.kafka.cluster import Cluster, cluster_at
from kafka_retry.kafka.control import read_control
from kafka_retry.kafka.dead_letters import uncancelled
from kafka_retry.kafka.unsettled import read_unsettled
from kafka_retry.operate.dead_letters import Group
from kafka_retry.operate.names import is_unknown
from kafka_retry.settings import Settings
from kafka_retry.wire.sealing import why_locked
from kafka_retry.worker.engine.job import Deferred
from kafka_retry.worker.execute.consumed import arguments_for

_MOST_REASONS = 1000


@dataclass
class Misfit:
    handler: str
    reason: str
    example: str  # a task's id
    waiting: int = 0
    dead: int = 0


def misfits(where: Settings | Cluster, declared: Iterable[Handler]) -> tuple[list[Misfit], int]:
    """The largest first, and how many tasks were read. No handler is run."""
    handlers = {name: handler for handler in declared for name in handler.names}
    found: dict[tuple[str, str], Misfit] = {}
    seen: set[str] = set()
    with cluster_at(where) as cluster:
        for task, is_dead in _stored(cluster):
            if task["task_id"] in seen:
                continue
            seen.add(task["task_id"])
            if why := _why_unfit(handlers, task, cluster.settings):
                name = task["handler"], why
                name = name if name in found or len(found) < _MOST_REASONS else ("", "(others)")
                misfit = found.setdefault(name, Misfit(*name, task["task_id"]))
                misfit.dead += is_dead
                misfit.waiting += not is_dead
    return sorted(found.values(), key=lambda each: -each.waiting - each.dead), len(seen)


def would_be_held(control: Control, groups: Iterable[Group]) -> Iterator[str]:
    """What to say before these dead letters are replayed."""
    for group in groups:
        if group.handler and is_unknown(control, group.handler):
            yield f"{group.count:,} would only be held: no worker declares {group.handler}"
        elif group.unfit:
            yield f"{group.unfit:,} would only be held, unless {group.handler} now fits them"


def _stored(cluster: Cluster) -> Iterator[tuple[Event, bool]]:
    """Without records that are not events, which no code could run."""
    control = read_control(cluster)
    waiting = (each.event for each in read_unsettled(cluster))
    return chain(
        ((task, False) for task in waiting if is_task(task) and not control.is_marked(task)),
        ((each.event, True) for each in uncancelled(cluster, control) if each.event["handler"]),
    )


def _why_unfit(handlers: Mapping[str, Handler], task: Event, settings: Settings) -> str:
    if not (handler := handlers.get(task["handler"])):
        return "no handler has this name"
    if is_locked(task):
        return why_locked(task)
    try:
        if not isinstance(handler, TopicHandler):
            handler.restore(task)
        elif record := record_of(task):
            arguments_for(handler, record, settings)
        if task["rule"]:
            parse_rule(task["rule"])
    except (Unfit, Unreadable, ConfigError) as error:
        return str(error)
    except Deferred:
        return "the schema registry has not answered"
    return ""
