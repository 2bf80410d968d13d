"""Dead letters, from Kafka alone: ours, or with `topic` another framework's."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from math import inf
from typing import Any

from kafka_retry.core import jsontext
from kafka_retry.core.decide import close, revive
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import ARGUMENTS_BEFORE, DISCARDED, ORDER, Event
from kafka_retry.core.filters import Filter, cause_of
from kafka_retry.handlers.records import RAW_IS_RECORD, value_text
from kafka_retry.kafka.cluster import Cluster, cluster_at
from kafka_retry.kafka.control import read_control
from kafka_retry.kafka.dead_letters import DeadLetter, uncancelled
from kafka_retry.operate import foreign, this_user, transactions
from kafka_retry.operate.names import resolve
from kafka_retry.operate.repair import Repairs
from kafka_retry.settings import Settings
from kafka_retry.wire.codec import encode, looks_like_event
from kafka_retry.wire.headers import headers_of
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write, history_write, writes_for

_MOST_GROUPS = 10_000


@dataclass
class Group:
    handler: str
    error: str  # its type, or for a death without one the reason
    example: str
    count: int
    first: float
    last: float


def dead_letters(
    settings: Settings | Cluster, wanted: Filter, topic: str | None = None
) -> Iterator[DeadLetter]:
    """Those that match, of the ones that were there when this began."""
    if topic == "":  # an unset shell variable must not turn the action on our own
        raise ConfigError("--topic is empty")
    with cluster_at(settings) as cluster:
        if topic:
            letters = foreign.read(cluster, topic)
        else:
            control = read_control(cluster)
            letters, wanted = uncancelled(cluster, control), resolve(cluster, control, wanted)
        yield from islice((dead for dead in letters if wanted.matches(dead.event)), wanted.limit)


def summarise(letters: Iterable[DeadLetter]) -> list[Group]:
    """By handler and error, the largest first."""
    groups: dict[tuple[str, str], Group] = {}
    for event, *_ in letters:
        name = event["handler"], cause_of(event)
        if name not in groups and len(groups) >= _MOST_GROUPS:
            name = "", "(others)"
        if not (group := groups.get(name)):
            group = groups[name] = Group(*name, event["error_message"], 0, inf, 0)
        group.count += 1
        group.first, group.last = min(group.first, event["at"]), max(group.last, event["at"])
    return sorted(groups.values(), key=lambda group: -group.count)


def replay(
    settings: Settings | Cluster,
    wanted: Filter,
    *,
    rate: float = inf,
    actor: str | None = None,
    repairs: Repairs | None = None,
    topic: str | None = None,
    to: str | None = None,
) -> Iterator[int]:
    """Send dead letters to be run again, each once. Yields how many each step sent."""
    who = actor or this_user()

    def writes_of(cluster: Cluster, letter: DeadLetter) -> Iterable[Write]:
        if letter.foreign:
            return [foreign.resend(cluster, letter, to)]
        dead, now, topics = letter.event, cluster.now(), cluster.settings.topics
        event = revive(repairs.apply(dead) if repairs else dead, who, new_id(), now)
        resend, history = writes_for(event, topics, now)
        if (event["arguments"], event["secrets"]) != (dead["arguments"], dead["secrets"]):
            event["extra"] = {ARGUMENTS_BEFORE: dead["arguments"]}
            history = history_write(event, encode(event), topics)
        return resend, history

    if to == "":
        raise ConfigError("--to is empty")
    if to and not topic:
        raise ConfigError("--to is for another framework's dead letters, with --topic")
    return _act(settings, wanted, writes_of, topic, repairs, rate)


def discard(
    settings: Settings | Cluster,
    wanted: Filter,
    *,
    actor: str | None = None,
    topic: str | None = None,
) -> Iterator[int]:
    """Take dead letters off the list for good. Yields how many each step took."""
    who = actor or this_user()

    def writes_of(cluster: Cluster, letter: DeadLetter) -> Iterable[Write]:
        now = cluster.now()
        event = close(letter.event, DISCARDED, who, letter.event["reason"], new_id(), now)
        if letter.foreign:
            return ()
        topics = cluster.settings.topics
        writes = writes_for(event, topics, now)
        if ORDER not in event["extra"]:
            return writes
        # It blocks its key, which only a worker can set free.
        word = event | {"arguments": "", "secrets": "", "raw": b"", "traceback": ""}
        return *writes, Write(topics.inbox, encode(word), None, headers_of(word))

    return _act(settings, wanted, writes_of, topic)


def matching(
    settings: Settings | Cluster,
    wanted: Filter,
    topic: str | None = None,
    repairs: Repairs | None = None,
) -> Iterator[DeadLetter]:
    """What a replay or a discard would act on."""
    letters = dead_letters(settings, replace(wanted, limit=None), topic)
    listed = (letter for letter in letters if not repairs or repairs.has(letter.event))
    return islice(listed, wanted.limit)


def as_record(event: Event) -> dict[str, Any]:
    """A dead letter as `--json` and `export` show it, with its secrets masked."""
    arguments = None
    with suppress(ValueError, RecursionError):
        arguments = jsontext.loads(event["arguments"])
    is_damaged = RAW_IS_RECORD not in event["extra"] and looks_like_event(event["raw"])
    raw = b"" if is_damaged else event["raw"]  # which may hold secrets
    return {
        "task_id": event["task_id"],
        "generation": event["generation"],
        "handler": event["handler"],
        "key": event["key"] or None,
        "lane": event["lane"] or None,
        "arguments": arguments,
        "attempts": event["attempt"],
        "died_at": datetime.fromtimestamp(event["at"], UTC),
        "reason": event["reason"],
        "error_type": event["error_type"] or None,
        "error_message": event["error_message"] or None,
        "origin": event["extra"].get("origin"),
        "raw": b64encode(raw).decode() or None,
    } | ({"value": text} if (text := value_text(event)) is not None else {})


def _act(
    settings: Settings | Cluster,
    wanted: Filter,
    writes_of: Callable[[Cluster, DeadLetter], Iterable[Write]],
    topic: str | None,
    repairs: Repairs | None = None,
    rate: float = inf,
) -> Iterator[int]:
    with cluster_at(settings) as cluster:
        if topic:
            foreign.prepare(cluster.settings)
        marks = foreign.memory_topic(cluster.settings) if topic else cluster.settings.topics.dlt
        read_to = cluster.ends(cluster.partitions(marks))  # before the letters are read
        removed: set[bytes | None] = set()

        def catch_up() -> Callable[[DeadLetter], bool]:
            for name, end in cluster.ends(list(read_to)).items():
                newer = cluster.read(name, read_to[name], end)
                removed.update(record.key() for record in newer if not record.value())
                read_to[name] = end
            return lambda letter: letter.removal.key not in removed

        def all_writes(letter: DeadLetter) -> Iterable[Write]:
            return *writes_of(cluster, letter), letter.removal

        letters = matching(cluster, wanted, topic, repairs)
        yield from map(len, transactions.for_each(cluster, letters, all_writes, catch_up, rate))
