"""Cancelling tasks and running them now. Both find the tasks in Kafka itself."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from kafka_retry.core.control import CANCEL_TASK, SUPERSEDE, Control, Entry
from kafka_retry.core.decide import bring_forward
from kafka_retry.core.errors import Unavailable
from kafka_retry.core.event import Event, is_task
from kafka_retry.core.filters import Filter
from kafka_retry.core.keys import stored_key
from kafka_retry.kafka.cluster import Cluster, cluster_at, read_topic
from kafka_retry.kafka.control import read_control
from kafka_retry.kafka.dead_letters import read_dead_letters
from kafka_retry.kafka.unsettled import read_unsettled
from kafka_retry.observe.logs import log
from kafka_retry.operate import this_user, transactions
from kafka_retry.operate.config import order
from kafka_retry.operate.names import complete, matches, resolve
from kafka_retry.operate.sources import waiting_records
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import put, put_cancel
from kafka_retry.wire.headers import GENERATION, TASK_ID, WAKE_AT, headers_in, read_text, read_time
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write, cancellation, writes_for

_PART = 500
_LOOKS = 3  # a task that moves during one look can be missed by it
# A task due sooner may start before the workers hear of its marker, and so run twice.
_ABOUT_TO_RUN = 3.0


class Found(NamedTuple):
    event: Event
    wake_at: float
    removal: Write | None = None  # of a dead letter

    @property
    def size(self) -> int:
        return len(self.event["arguments"]) + len(self.event["raw"]) + 4000


def matching(settings: Settings | Cluster, wanted: Filter, dead_too: bool) -> Iterator[Found]:
    with cluster_at(settings) as cluster:
        control = read_control(cluster)
        yield from _find(cluster, control, resolve(cluster, control, wanted), dead_too)


def cancel(settings: Settings | Cluster, wanted: Filter, actor: str | None = None) -> Iterator[int]:
    """Cancel waiting and dead tasks. Yields how many each step found."""
    with cluster_at(settings) as cluster:
        who, topics, before = actor or this_user(), cluster.settings.topics, read_control(cluster)
        markers, resolved = _markers(cluster, wanted, who), resolve(cluster, before, wanted)
        found: Iterable[Found] = _find(cluster, before, resolved, dead_too=True)
        if wanted.task_ids:  # first, or a quick worker would leave nothing to say that they existed
            found = list(islice(found, len(wanted.task_ids)))
        uncounted = _ids_behind_keys(cluster, before, resolved) if markers else set()
        order(cluster, markers, wanted.handler or "", f"cancelled {_describe(wanted)}", who)
        canceller = read_control(cluster).canceller if markers else None
        for part in _parts(found):
            now, mine = cluster.now(), Entry("", who, 0)
            part = [each for each in part if not canceller or canceller(each.event)]
            if not canceller:
                ids = (each.event["task_id"] for each in part)
                cluster.publish(put(topics, (CANCEL_TASK, id), "", who) for id in ids)
            events = (cancellation(each.event, mine, now) for each in part)
            cluster.publish(writes_for(event, cluster.settings, now)[0] for event in events)
            cluster.publish(each.removal for each in part if each.removal)
            uncounted -= {each.event["task_id"] for each in part}
            yield len(part)
        if uncounted:
            yield len(uncounted)


def run_now(
    settings: Settings | Cluster, wanted: Filter, actor: str | None = None
) -> Iterator[int]:
    """Make waiting tasks due now. Yields how many each step found."""
    with cluster_at(settings) as cluster:
        who, what = actor or this_user(), f"ran now {_describe(wanted)}"
        wanted = resolve(cluster, read_control(cluster), wanted)
        order(cluster, [], wanted.handler or "", what, who)
        for _ in range(_LOOKS):
            missing = set(wanted.task_ids)
            for part in _bring_forward(cluster, wanted, who):
                missing -= {each.event["task_id"] for each in part}
                yield len(part)
            if not missing or wanted.limit:
                return
            wanted = replace(wanted, task_ids=frozenset(missing))


def _bring_forward(cluster: Cluster, wanted: Filter, who: str) -> Iterator[list[Found]]:
    """Each is copied at its next generation, and then a marker stops the original."""
    topics = cluster.settings.topics
    copied: dict[str, int] = {}

    def writes_of(found: Found) -> Iterable[Write]:
        task, now = found.event, cluster.now()
        copied.pop(task["task_id"], None)  # by a transaction that did not commit
        if found.wake_at <= now + _ABOUT_TO_RUN:
            return ()
        copied[task["task_id"]] = task["generation"]
        return writes_for(bring_forward(task, who, new_id(), now), cluster.settings, now)

    found = _find(cluster, read_control(cluster), wanted, dead_too=False)
    for part in transactions.for_each(cluster, found, writes_of, partial(_not_yet_copied, cluster)):
        ids = [each.event["task_id"] for each in part if each.event["task_id"] in copied]
        cluster.publish(put(topics, (SUPERSEDE, id), copied[id], who) for id in ids)
        copied.clear()
        yield part


def _not_yet_copied(cluster: Cluster) -> Callable[[Found], bool]:
    """A copy shows first in the replay topic, and by the time that is trimmed, as a marker."""
    seen = map(headers_in, read_topic(cluster, cluster.settings.topics.replay))
    copies = {(read_text(headers, TASK_ID), read_text(headers, GENERATION)) for headers in seen}
    control = read_control(cluster)

    def is_open(found: Found) -> bool:
        copy = found.event["task_id"], str(found.event["generation"] + 1)
        return copy not in copies and not control.is_superseded(found.event)

    return is_open


def _markers(cluster: Cluster, wanted: Filter, who: str) -> list[Write]:
    """Where the filter is itself a marker, even a task that the search misses is cancelled."""
    topics = cluster.settings.topics
    if wanted.task_ids and replace(wanted, task_ids=frozenset()) == Filter():
        return [put(topics, (CANCEL_TASK, id), "", who) for id in sorted(wanted.task_ids)]
    if wanted.handler and replace(wanted, handler=None, key=None, created_before=None) == Filter():
        key = stored_key(wanted.key or "")
        return [put_cancel(cluster.settings, wanted.handler, key, "", who, wanted.created_before)]
    return []


def _ids_behind_keys(cluster: Cluster, control: Control, wanted: Filter) -> set[str]:
    """Workers remove these records as soon as they see a marker, so they are counted before it."""
    try:
        records = waiting_records(cluster.settings, control, wanted)
        return {t["task_id"] for t in records if matches(wanted, t) and not control.is_marked(t)}
    except Unavailable:  # which the search itself will report
        return set()


def _find(cluster: Cluster, control: Control, wanted: Filter, dead_too: bool) -> Iterator[Found]:
    def candidates() -> Iterator[Found]:
        for task, headers, *_ in read_unsettled(cluster):
            if is_task(task):
                complete(control, task)
                yield Found(task, read_time(headers, WAKE_AT) or task["due_at"])
        for letter in read_dead_letters(cluster) if dead_too else ():
            yield Found(letter.event, 0, letter.removal)
        try:
            records = waiting_records(cluster.settings, control, wanted) if dead_too else ()
            yield from (Found(task, 0) for task in records)
        except Unavailable as error:
            log.warning(
                "records behind a blocked key cannot be counted (%s); a cancel by id, by handler, "
                "or by handler and key still covers them",
                error,
            )

    def each_once() -> Iterator[Found]:
        seen: set[str] = set()
        for found in candidates():
            task = found.event
            if (
                matches(wanted, task)
                and not control.is_marked(task)
                and task["task_id"] not in seen
            ):
                seen.add(task["task_id"])
                yield found

    return islice(each_once(), wanted.limit)


def _parts(found: Iterable[Found]) -> Iterator[list[Found]]:
    pending = iter(found)
    while part := list(islice(pending, _PART)):
        yield part


def _describe(wanted: Filter) -> str:
    unsaid = "task_ids", "created_before", "frozen"
    names = (f.name for f in fields(wanted) if f.name not in unsaid)
    parts = [
        f"a {name}" if name in ("key", "text") else f"{name} {value}"  # which may be a secret
        for name in names
        if (value := getattr(wanted, name))
    ]
    if ids := sorted(wanted.task_ids):
        parts.append(f"task {ids[0]}" if len(ids) == 1 else f"{len(ids)} tasks by id")
    return ", ".join(parts) or "everything"
