"""What the names that an operator types refer to. A mistyped one is an error, and does nothing."""

from dataclasses import replace
from difflib import get_close_matches
from itertools import chain

from kafka_retry.core.control import HANDLER, Control
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import FAILED, OTHER_KEY, SUBMITTED, Event, hide_error, is_locked
from kafka_retry.core.filters import Filter
from kafka_retry.core.keys import digest
from kafka_retry.handlers.keys import text_at
from kafka_retry.handlers.secrets import mask_whole
from kafka_retry.kafka.cluster import Cluster
from kafka_retry.kafka.dead_letters import read_dead_letters
from kafka_retry.kafka.unsettled import read_unsettled
from kafka_retry.wire.sealing import why_locked


def resolve_handler(cluster: Cluster, control: Control, name: str) -> str:
    """Its present name. One that no worker declares must have a task, unless none has started."""
    if is_unknown(control, name):
        dead, waiting = read_dead_letters(cluster), read_unsettled(cluster)
        events = chain((each.event for each in dead), (each.event for each in waiting))
        if all(event["handler"] != name for event in events):
            raise no_such_handler(control, name)
    return control.names(name)[0]


def resolve(cluster: Cluster, control: Control, wanted: Filter) -> Filter:
    """The filter, for all of its handler's names."""
    if wanted.handler:
        resolve_handler(cluster, control, wanted.handler)
    return with_aliases(control, wanted)


def with_aliases(control: Control, wanted: Filter) -> Filter:
    return replace(wanted, aliases=control.names(wanted.handler)) if wanted.handler else wanted


def is_unknown(control: Control, name: str) -> bool:
    declared = control.all(HANDLER)
    return bool(declared) and (control.names(name)[0],) not in declared


def no_such_handler(control: Control, name: str) -> ConfigError:
    close = get_close_matches(name, [known for (known,) in control.all(HANDLER)], 1)
    hint = "".join(f"; did you mean {each}?" for each in close)
    return ConfigError(f"no worker or task has the handler {name!r:.210}{hint}")


def complete(control: Control, task: Event) -> None:
    """For a task from a sender without the handler, which no worker has seen yet."""
    entry = control.all(HANDLER).get(control.names(task["handler"])[:1])
    declared = {name: value for name, (value, _) in entry.value.items()} if entry else {}
    secrets = declared.get("secrets", "").split(", ")
    if not task["key"] and OTHER_KEY not in task["extra"] and "key" in declared:
        path = declared["key"].split(".")
        task["key"] = text_at(path, task["arguments"])
        if task["key"] and path[0] in secrets:
            task["key"], task["extra"] = (
                digest(task["key"]),
                task["extra"] | {OTHER_KEY: task["key"]},
            )
    if "secrets" in declared and task["kind"] in (SUBMITTED, FAILED):
        mask_whole(task, secrets)
        hide_error(task)
    if not task["lane"] and "lane" in declared:
        task["lane"] = text_at(declared["lane"].split("."), task["arguments"])


def matches(wanted: Filter, event: Event) -> bool:
    """Without the key, a search by text would quietly miss some, or take the wrong ones."""
    if (
        (wanted.error or wanted.text)
        and is_locked(event)
        and replace(wanted, error=None, text=None).matches(event)
    ):
        raise ConfigError(f"a search by error or text needs encryption_keys: {why_locked(event)}")
    return wanted.matches(event)
