"""Orders that must act once on each task, however many operators give them at the same time.

They share the namespace's one transactional id, and only its latest holder can commit. One that
finds it taken waits a little, takes it back, leaves out what the other has done, and goes on.
"""

from collections.abc import Callable, Iterable, Iterator
from math import inf
from typing import Protocol
from zlib import crc32

from kafka_retry.kafka.cluster import Cluster
from kafka_retry.kafka.transactor import TakenOver, Transactor
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write

_MOST_ITEMS = 5000
_MOST_BYTES = 16 * 1024 * 1024
_PACED_PART = 0.2  # seconds' worth
_MOST_TAKEOVERS = 15  # of one part


class Sized(Protocol):
    @property
    def size(self) -> int: ...


def for_each[T: Sized](
    cluster: Cluster,
    items: Iterable[T],
    writes_of: Callable[[T], Iterable[Write]],
    catch_up: Callable[[], Callable[[T], bool]],
    rate: float = inf,
) -> Iterator[list[T]]:
    """Make each item's writes, all or none. Yields the items that each step took.

    `catch_up` reads what others have done, and gives a test of whether an item is still to do.
    """
    transactor: Transactor | None = None
    next_at = 0.0
    for part in _parts(items, max(min(rate * _PACED_PART, _MOST_ITEMS), 1)):
        wait = max(next_at - cluster.now(), 0)
        for _ in range(steps := int(wait / _PACED_PART) + 1):
            cluster.sleep(wait / steps)
            yield []  # so that its caller can stop it before the next write
        for takeovers in range(1, _MOST_TAKEOVERS + 1):
            try:
                if not transactor:
                    transactor, is_open = cluster.transactor(), catch_up()
                part = list(filter(is_open, part))
                next_at = cluster.now() + len(part) / rate
                if writes := [write for item in part for write in writes_of(item)]:
                    transactor.commit(writes)
                break
            except TakenOver:
                if takeovers == _MOST_TAKEOVERS:
                    raise
                transactor, chance = None, crc32(new_id().encode()) / 2**32
                cluster.sleep(min(takeovers, 5) * (0.5 + chance))
        yield part


def _parts[T: Sized](items: Iterable[T], most: float) -> Iterator[list[T]]:
    part: list[T] = []
    size = 0
    for item in items:
        part.append(item)
        size += item.size
        if len(part) >= most or size >= _MOST_BYTES:
            yield part
            part, size = [], 0
    if part:
        yield part
