"""Dead letters, from Kafka alone: ours, or with `topic` another framework's."""

from base64 import b64encode
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from math import inf
from typing import Any

from kafka_retry.core import jsontext
from kafka_retry.core.decide import close, revive
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import (
    ARGUMENTS_BEFORE,
    DISCARDED,
    HIDDEN_ERROR,
    MASK,
    ORDER,
    RAW_IS_RECORD,
    RAW_IS_SECRET,
    REVEALED,
    Event,
    is_locked,
    without_payload,
)
from kafka_retry.core.filters import Filter, cause_of
from kafka_retry.core.holds import UNFIT_ARGUMENTS
from kafka_retry.core.keys import SECRET
from kafka_retry.handlers.records import record_of, value_text
from kafka_retry.kafka.cluster import Cluster, cluster_at
from kafka_retry.kafka.control import read_control
from kafka_retry.kafka.dead_letters import DeadLetter, uncancelled
from kafka_retry.operate import foreign, this_user, transactions
from kafka_retry.operate.config import order
from kafka_retry.operate.names import matches, resolve
from kafka_retry.operate.repair import Repairs
from kafka_retry.settings import Settings
from kafka_retry.wire.codec import encode, looks_like_event
from kafka_retry.wire.headers import AGAIN, headers_of
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.public import shown_arguments
from kafka_retry.wire.records import Write, history_write, writes_for
from kafka_retry.wire.sealing import why_locked

_MOST_GROUPS = 10_000


@dataclass
class Group:
    handler: str
    error: str  # its type, or for a death without one the reason
    cause: str  # the same with its message, in which ids and numbers are blanked
    example: str
    count: int
    first: float
    last: float
    unfit: int = 0  # those that died because no worker's code could run them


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
        yield from islice((dead for dead in letters if matches(wanted, dead.event)), wanted.limit)


def summarise(letters: Iterable[DeadLetter]) -> list[Group]:
    """By handler and cause, the largest first."""
    groups: dict[tuple[str, str], Group] = {}
    for event, *_ in letters:
        name = event["handler"], cause_of(event)
        if name not in groups and len(groups) >= _MOST_GROUPS:
            name = "", "(others)"
        if not (group := groups.get(name)):
            example = why_locked(event) if is_locked(event) else event["error_message"]
            error = event["error_type"] or event["reason"]
            group = groups[name] = Group(name[0], error, name[1], example, 0, inf, 0)
        group.count += 1
        group.unfit += event["reason"].startswith(UNFIT_ARGUMENTS)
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
    taken: list[str] | None = None,
) -> Iterator[int]:
    """Send dead letters to be run again, each once.

    Yields how many each step sent, and adds their ids to `taken`.
    """
    who = actor or this_user()

    def writes_of(cluster: Cluster, letter: DeadLetter) -> Iterable[Write]:
        if letter.foreign:
            return [foreign.resend(cluster, letter, to)]
        dead, now = letter.event, cluster.now()
        event = revive(repairs.apply(dead) if repairs else dead, who, new_id(), now)
        resend, history = writes_for(event, cluster.settings, now)
        if (event["arguments"], event["secrets"]) != (dead["arguments"], dead["secrets"]):
            before = shown_arguments(dead, cluster.settings.history_headers)
            event["extra"] = event["extra"] | {ARGUMENTS_BEFORE: before}
            history = history_write(event, cluster.settings)
        return resend, history

    if to == "":
        raise ConfigError("--to is empty")
    if to and not topic:
        raise ConfigError("--to is for another framework's dead letters, with --topic")
    return _act(settings, wanted, writes_of, topic, taken, repairs, rate)


def discard(
    settings: Settings | Cluster,
    wanted: Filter,
    *,
    actor: str | None = None,
    topic: str | None = None,
    taken: list[str] | None = None,
) -> Iterator[int]:
    """Take dead letters off the list for good. It reports as `replay` does."""
    who = actor or this_user()

    def writes_of(cluster: Cluster, letter: DeadLetter) -> Iterable[Write]:
        now = cluster.now()
        event = close(letter.event, DISCARDED, who, letter.event["reason"], new_id(), now)
        if letter.foreign:
            return ()
        topics, keyring = cluster.settings.topics, cluster.settings.keyring
        writes = writes_for(event, cluster.settings, now)
        if ORDER not in event["extra"]:
            return writes
        # It blocks its key, which only a worker can set free.
        word = without_payload(event)
        return *writes, Write(topics.inbox, encode(word, keyring), None, headers_of(word))

    return _act(settings, wanted, writes_of, topic, taken)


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


def as_record(event: Event, shown_headers: Collection[str] = ()) -> dict[str, Any]:
    """A dead letter as `--json` and `export` show it, with its secrets masked."""
    arguments, extra = None, event["extra"]
    with suppress(ValueError, RecursionError):
        arguments = jsontext.loads(shown_arguments(event, shown_headers))
    is_damaged = RAW_IS_RECORD not in extra and looks_like_event(event["raw"])
    may_hold_secrets = is_damaged or RAW_IS_SECRET in extra
    hides_key = "sealed" in event and event["key"].startswith(SECRET)
    record = {
        "task_id": event["task_id"],
        "generation": event["generation"],
        "handler": event["handler"],
        "key": MASK if hides_key else event["key"] or None,
        "lane": event["lane"] or None,
        "arguments": arguments,
        "attempts": event["attempt"],
        "died_at": datetime.fromtimestamp(event["at"], UTC),
        "reason": event["reason"],
        "error_type": event["error_type"] or None,
        "error_message": event["error_message"] or None,
        "origin": extra.get("origin"),
        "raw": None if may_hold_secrets else b64encode(event["raw"]).decode() or None,
    }
    if is_locked(event):
        record["not_shown"] = f"its arguments and its error's text: {why_locked(event)}"
    elif not may_hold_secrets and (text := value_text(event)) is not None:
        record["value"] = text
    return record


def reveal(settings: Settings | Cluster, dead: Event, actor: str | None = None) -> dict[str, Any]:
    """As `as_record`, with its error's text and its whole record. That is put on record first."""
    if is_locked(dead):
        raise ConfigError(f"--reveal needs encryption_keys: {why_locked(dead)}")
    with cluster_at(settings) as cluster:
        who, extra = actor or this_user(), dead["extra"]
        note = close(without_payload(dead), REVEALED, who, "", new_id(), cluster.now())
        order(cluster, [], dead["handler"], f"revealed task {dead['task_id']}", who)
        cluster.publish([replace(history_write(note, cluster.settings), headers={AGAIN: b""})])
    whole = dead | {"error_message": extra.get(HIDDEN_ERROR, dead["error_message"])}
    whole["extra"] = {name: text for name, text in extra.items() if name != RAW_IS_SECRET}
    return as_record(
        whole, [name for name, _ in record.headers] if (record := record_of(dead)) else ()
    )


def _act(
    settings: Settings | Cluster,
    wanted: Filter,
    writes_of: Callable[[Cluster, DeadLetter], Iterable[Write]],
    topic: str | None,
    taken: list[str] | None,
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
        for part in transactions.for_each(cluster, letters, all_writes, catch_up, rate):
            if taken is not None:
                taken += (letter.event["task_id"] for letter in part)
            yield len(part)
