"""Cancelling tasks and running them now. Both find the tasks in Kafka itself."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import NamedTuple

from kafka_retry.core.control import CANCEL, CANCEL_TASK, SUPERSEDE, Control, Entry
from kafka_retry.core.decide import bring_forward
from kafka_retry.core.event import RESULT, Event
from kafka_retry.core.filters import Filter
from kafka_retry.core.offsets import Offsets
from kafka_retry.kafka.cluster import Cluster, cluster_at
from kafka_retry.kafka.control import read_control
from kafka_retry.kafka.dead_letters import read_dead_letters
from kafka_retry.kafka.registry import unframer
from kafka_retry.operate import this_user
from kafka_retry.operate.config import order
from kafka_retry.settings import Settings
from kafka_retry.wire.codec import Undecodable
from kafka_retry.wire.entries import put
from kafka_retry.wire.headers import WAKE_AT, headers_in, read_time
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write, append_time, cancellation, read_task, writes_for

_PART = 500
_LOOKS = 3  # a task that moves during one look can be missed by it
# A task due sooner may start before the workers hear of its marker, and so run twice.
_ABOUT_TO_RUN = 3.0


class Found(NamedTuple):
    event: Event
    wake_at: float
    removal: Write | None = None  # of a dead letter


def count(settings: Settings | Cluster, wanted: Filter, dead_too: bool) -> int:
    with cluster_at(settings) as cluster:
        return sum(1 for _ in _find(cluster, read_control(cluster), wanted, dead_too))


def cancel(settings: Settings | Cluster, wanted: Filter, actor: str | None = None) -> Iterator[int]:
    """Cancel waiting and dead tasks. Yields how many each step found."""
    who, topics = (
        actor or this_user(),
        (settings if isinstance(settings, Settings) else settings.settings).topics,
    )
    by_id = replace(wanted, task_ids=frozenset()) == Filter() and bool(wanted.task_ids)
    by_key = (
        replace(wanted, handler=None, key=None, created_before=None) == Filter()
        and wanted.handler is not None
    )
    # Where the filter is itself a marker, even a task that the search misses is cancelled.
    markers = [put(topics, (CANCEL_TASK, id), "", who) for id in wanted.task_ids] if by_id else []
    if by_key:
        markers = [
            put(
                topics,
                (CANCEL, wanted.handler or "", wanted.key or ""),
                "",
                who,
                wanted.created_before,
            )
        ]
    with cluster_at(settings) as cluster:
        before = read_control(cluster)
        order(settings, markers, wanted.handler or "", f"cancelled {_describe(wanted)}", who)
        marker = read_control(cluster).canceller if markers else None
        for part in _parts(_find(cluster, before, wanted, dead_too=True)):
            now, mine = cluster.now(), Entry("", who, 0)
            part = [each for each in part if not marker or marker(each.event)]
            if not marker:
                ids = (each.event["task_id"] for each in part)
                cluster.publish(put(topics, (CANCEL_TASK, id), "", who) for id in ids)
            history = (writes_for(cancellation(f.event, mine, now), topics, now)[0] for f in part)
            cluster.publish(chain(history, (f.removal for f in part if f.removal)))
            yield len(part)


def run_now(
    settings: Settings | Cluster, wanted: Filter, actor: str | None = None
) -> Iterator[int]:
    """Make waiting tasks due now. Yields how many each step found."""
    who, topics = (
        actor or this_user(),
        (settings if isinstance(settings, Settings) else settings.settings).topics,
    )
    order(settings, [], wanted.handler or "", f"ran now {_describe(wanted)}", who)
    with cluster_at(settings) as cluster:
        for _ in range(_LOOKS):
            missing = set(wanted.task_ids)
            for part in _parts(_find(cluster, read_control(cluster), wanted, False)):
                now = cluster.now()
                missing -= {each.event["task_id"] for each in part}
                later = [each.event for each in part if each.wake_at > now + _ABOUT_TO_RUN]
                copies = (bring_forward(task, who, new_id(), now) for task in later)
                cluster.publish(w for copy in copies for w in writes_for(copy, topics, now))
                # Only now that the copies are safe.
                markers = (
                    put(topics, (SUPERSEDE, t["task_id"]), t["generation"], who) for t in later
                )
                cluster.publish(markers)
                yield len(part)
            if not missing or wanted.limit:
                return
            wanted = replace(wanted, task_ids=frozenset(missing))


def _find(cluster: Cluster, control: Control, wanted: Filter, dead_too: bool) -> Iterator[Found]:
    def candidates() -> Iterator[Found]:
        yield from _unsettled(cluster)
        for letter in read_dead_letters(cluster) if dead_too else ():
            yield Found(letter.event, 0, letter.removal)

    def each_once() -> Iterator[Found]:
        seen: set[str] = set()
        for found in candidates():
            task = found.event
            marked = control.is_superseded(task) or control.canceller(task)
            if wanted.matches(task) and not marked and task["task_id"] not in seen:
                seen.add(task["task_id"])
                yield found

    return islice(each_once(), wanted.limit)


def _unsettled(cluster: Cluster) -> Iterator[Found]:
    """From the longest tier down, which is the way that records move."""
    topics, unframe = cluster.settings.topics, unframer(cluster.settings)
    names = sorted(cluster.work_partitions(), key=lambda name: -topics.kind_of(name[0]).delay)
    commits = cluster.commits("workers", names)
    for _, same_topic in groupby(names, lambda name: name[0]):
        for name, end in cluster.ends(list(same_topic)).items():
            offsets: Offsets[None] = Offsets.of(commits[name])
            for record in cluster.read(name, offsets.position, end):
                if offsets.wants(record.offset()):
                    headers = headers_in(record)
                    try:
                        task = read_task(record.value(), headers, append_time(record), unframe)
                    except Undecodable:
                        continue
                    if task["kind"] != RESULT:
                        yield Found(task, read_time(headers, WAKE_AT) or task["due_at"])


def _parts(found: Iterable[Found]) -> Iterator[list[Found]]:
    pending = iter(found)
    while part := list(islice(pending, _PART)):
        yield part


def _describe(wanted: Filter) -> str:
    parts = [
        f"{name} {value}"
        for name, value in vars(wanted).items()
        if value and name not in ("task_ids", "created_before")
    ]
    ids = sorted(wanted.task_ids)
    if ids:
        parts.append(f"task {ids[0]}" if len(ids) == 1 else f"{len(ids)} tasks by id")
    return ", ".join(parts) or "everything"
