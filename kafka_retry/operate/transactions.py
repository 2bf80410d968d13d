"""Changes to dead letters, in Kafka transactions under the namespace's one transactional id."""

from collections.abc import Callable, Iterable, Iterator
from math import inf

from kafka_retry.kafka.cluster import Cluster
from kafka_retry.kafka.dead_letters import DeadLetter
from kafka_retry.wire.records import Write

_MOST_LETTERS = 5000
_MOST_BYTES = 16 * 1024 * 1024
_PACED_PART = 0.2  # seconds' worth


def for_each(
    cluster: Cluster,
    letters: Iterator[DeadLetter],
    writes_of: Callable[[DeadLetter], Iterable[Write]],
    rate: float = inf,
) -> Iterator[int]:
    """Remove each letter and make its writes, both or neither. Yields how many each step did."""
    transactor = cluster.transactor()  # before reading, so that what we read stays ours
    next_at = 0.0
    for part in _parts(letters, max(min(rate * _PACED_PART, _MOST_LETTERS), 1)):
        writes = [write for letter in part for write in (*writes_of(letter), letter.removal)]
        cluster.sleep(max(next_at - cluster.now(), 0))
        next_at = cluster.now() + len(part) / rate
        transactor.commit(writes)
        yield len(part)


def _parts(letters: Iterable[DeadLetter], most: float) -> Iterator[list[DeadLetter]]:
    part: list[DeadLetter] = []
    size = 0
    for letter in letters:
        part.append(letter)
        size += letter.size
        if len(part) >= most or size >= _MOST_BYTES:
            yield part
            part, size = [], 0
    if part:
        yield part
