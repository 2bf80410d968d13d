"""Lists that are read from Kafka: dead letters, and open tasks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import heappush, heappushpop
from math import inf
from typing import Any, NamedTuple

from kafka_retry.core.event import Event
from kafka_retry.core.filters import Filter, version_name
from kafka_retry.kafka.cluster import connect
from kafka_retry.kafka.control import read_control
from kafka_retry.kafka.dead_letters import DeadLetter
from kafka_retry.operate import dead_letters
from kafka_retry.operate.open_tasks import MOST_READ, open_records
from kafka_retry.settings import Settings

PAGE = 50

Place = tuple[float, str]  # a dead letter's time and version


@dataclass
class Graveyard:
    wanted: Filter  # with its times as they were worked out for this reading
    groups: list[dead_letters.Group]
    page: list[dict[str, Any]]  # the newest first
    older: Place | None

    @property
    def total(self) -> int:
        return sum(group.count for group in self.groups)


def read_graveyard(
    settings: Settings, wanted: Filter, names: set[str] | None = None, before: Place = (inf, "")
) -> Graveyard:
    """`names` gets the version of each that matches."""
    newest: list[tuple[Place, int, Event]] = []

    def remembered() -> Iterator[DeadLetter]:
        for order, letter in enumerate(dead_letters.dead_letters(settings, wanted)):
            if (place := (letter.event["at"], version_name(letter.event))) < before:
                push = heappush if len(newest) <= PAGE else heappushpop
                push(newest, (place, order, letter.event))
            if names is not None:
                names.add(place[1])
            yield letter

    groups = dead_letters.summarise(remembered())
    newest.sort(reverse=True)
    page = [dead_letters.as_record(e) | {"version": at[1]} for at, _, e in newest[:PAGE]]
    return Graveyard(wanted, groups, page, newest[PAGE - 1][0] if newest[PAGE:] else None)


class Which(NamedTuple):
    """Of the open tasks. An empty part means any."""

    state: str = ""  # waiting, overdue or held
    tier: str = ""
    handler: str = ""
    lane: str = ""
    why: str = ""  # it is held


@dataclass
class Backlog:
    total: int = 0
    page: list[dict[str, Any]] = field(default_factory=list)
    lanes: Counter[tuple[str, str]] = field(default_factory=Counter)  # by handler and lane
    exact: bool = True


def read_backlog(settings: Settings, which: Which, start: int) -> Backlog:
    backlog = Backlog()
    with connect(settings) as cluster:
        records = open_records(cluster, read_control(cluster))
        for read, (task, topic, is_overdue, why, counts) in enumerate(records, 1):
            backlog.exact = read < MOST_READ
            state = "overdue" if is_overdue else "waiting"
            state = "held" if why is not None and which.state in ("held", "") else state
            its = Which(
                state, settings.topics.name_of(topic), task["handler"], task["lane"], why or ""
            )
            if counts and all(part in ("", own) for part, own in zip(which, its, strict=True)):
                if start <= backlog.total < start + PAGE:
                    record = dead_letters.as_record(task)
                    backlog.page.append(record | its._asdict() | {"due_at": task["due_at"]})
                backlog.total += 1
                backlog.lanes[its.handler, its.lane] += 1
    return backlog
