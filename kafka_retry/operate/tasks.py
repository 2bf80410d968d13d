"""Cancelling tasks and running them now. Both find the tasks in Kafka itself."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

from confluent_kafka.admin import AdminClient

from kafka_retry.core.control import CANCEL, CANCEL_TASK, SUPERSEDE, Control, Entry
from kafka_retry.core.decide import bring_forward
from kafka_retry.core.event import RESULT, Event
from kafka_retry.core.filters import Filter
from kafka_retry.core.offsets import Offsets
from kafka_retry.kafka import clients, groups
from kafka_retry.kafka.control import read_control
from kafka_retry.kafka.dead_letters import read_dead_letters
from kafka_retry.kafka.publisher import KafkaPublisher, publish_all
from kafka_retry.kafka.reader import TopicReader
from kafka_retry.kafka.registry import unframer
from kafka_retry.operate import this_user
from kafka_retry.operate.config import order
from kafka_retry.settings import Settings
from kafka_retry.wire.codec import Undecodable
from kafka_retry.wire.entries import put
from kafka_retry.wire.headers import WAKE_AT, headers_in, read_time
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write, cancellation, read_task, writes_for
from kafka_retry.worker.handover import settled_part

_PART = 500
_LOOKS = 3  # a task that moves during one look can be missed by it
# A task due sooner may start before the workers hear of its fence, and so run twice.
_ABOUT_TO_RUN = 3.0


class Found(NamedTuple):
    event: Event
    wake_at: float
    removal: Write | None = None  # of a dead letter


def count(settings: Settings, wanted: Filter, dead_too: bool) -> int:
    with clients.admin(settings) as admin:
        return sum(
            1 for _ in _find(admin, settings, read_control(admin, settings), wanted, dead_too)
        )


def cancel(settings: Settings, wanted: Filter, actor: str | None = None) -> Iterator[int]:
    """Cancel waiting and dead tasks. Yields how many each step found."""
    who, topics = actor or this_user(), settings.topics
    by_id = replace(wanted, task_ids=frozenset()) == Filter() and bool(wanted.task_ids)
    by_key = (
        replace(wanted, handler=None, key=None, created_before=None) == Filter()
        and wanted.handler is not None
    )
    # Where the filter is itself a fence, even a task that the search misses is cancelled.
    fences = [put(topics, (CANCEL_TASK, id), "", who) for id in wanted.task_ids] if by_id else []
    if by_key:
        fences = [
            put(
                topics,
                (CANCEL, wanted.handler or "", wanted.key or ""),
                "",
                who,
                wanted.created_before,
            )
        ]
    with clients.admin(settings) as admin, closing(KafkaPublisher(settings)) as publisher:
        before = read_control(admin, settings)
        order(settings, fences, wanted.handler or "", f"cancelled {_describe(wanted)}", who)
        fence = read_control(admin, settings).canceller if fences else None
        for part in _parts(_find(admin, settings, before, wanted, dead_too=True)):
            now, mine = time.time(), Entry("", who, 0)
            part = [each for each in part if not fence or fence(each.event)]
            if not fence:
                ids = (each.event["task_id"] for each in part)
                publish_all(publisher, (put(topics, (CANCEL_TASK, id), "", who) for id in ids))
            history = (writes_for(cancellation(f.event, mine, now), topics, now)[0] for f in part)
            publish_all(publisher, chain(history, (f.removal for f in part if f.removal)))
            yield len(part)


def run_now(settings: Settings, wanted: Filter, actor: str | None = None) -> Iterator[int]:
    """Make waiting tasks due now. Yields how many each step found."""
    who, topics = actor or this_user(), settings.topics
    order(settings, [], wanted.handler or "", f"ran now {_describe(wanted)}", who)
    with clients.admin(settings) as admin, closing(KafkaPublisher(settings)) as publisher:
        for _ in range(_LOOKS):
            missing = set(wanted.task_ids)
            for part in _parts(
                _find(admin, settings, read_control(admin, settings), wanted, False)
            ):
                now = time.time()
                missing -= {each.event["task_id"] for each in part}
                later = [each.event for each in part if each.wake_at > now + _ABOUT_TO_RUN]
                copies = (bring_forward(task, who, new_id(), now) for task in later)
                publish_all(
                    publisher, (w for copy in copies for w in writes_for(copy, topics, now))
                )
                # Only now that the copies are safe.
                fences = (
                    put(topics, (SUPERSEDE, t["task_id"]), t["generation"], who) for t in later
                )
                publish_all(publisher, fences)
                yield len(part)
            if not missing or wanted.limit:
                return
            wanted = replace(wanted, task_ids=frozenset(missing))


def _find(
    admin: AdminClient, settings: Settings, control: Control, wanted: Filter, dead_too: bool
) -> Iterator[Found]:
    def candidates() -> Iterator[Found]:
        yield from _unsettled(admin, settings)
        for letter in read_dead_letters(admin, settings, "operators") if dead_too else ():
            yield Found(letter.event, 0, letter.removal)

    def each_once() -> Iterator[Found]:
        seen: set[str] = set()
        for found in candidates():
            task = found.event
            fenced = control.is_superseded(task) or control.canceller(task)
            if wanted.matches(task) and not fenced and task["task_id"] not in seen:
                seen.add(task["task_id"])
                yield found

    return islice(each_once(), wanted.limit)


def _unsettled(admin: AdminClient, settings: Settings) -> Iterator[Found]:
    """From the longest tier down, which is the way that records move."""
    unframe = unframer(settings)
    names = groups.partitions_of(admin, settings.topics.work_pattern)
    commits = groups.commits_of(admin, settings.group("workers"), names)
    for topic in sorted({topic for topic, _ in names}, key=settings.topics.delay_of, reverse=True):
        with TopicReader(admin, settings, topic, "operators") as reader:
            for number, end in reader.ends.items():
                offsets: Offsets[None] = Offsets()
                if (topic, number) in commits:
                    offsets.merge(settled_part(commits[topic, number]))
                message: Any
                for message in (
                    reader.read(number, offsets.position) if offsets.position < end else ()
                ):
                    if offsets.wants(message.offset()):
                        headers = headers_in(message)
                        try:
                            task = read_task(
                                message.value(), headers, message.timestamp()[1] / 1000, unframe
                            )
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
