"""Finds records that were given offsets which the group had already passed.

Brokers that all crash can lose the end of a log, and then use its offsets again. Such a record is
newer than a checkpoint allows. Checkpoints travel in the commits until they have been audited.
"""

from collections import deque
from collections.abc import Mapping, Sequence

from confluent_kafka.admin import AdminClient

from kafka_retry.kafka import groups
from kafka_retry.kafka.groups import Name
from kafka_retry.observe.logs import log
from kafka_retry.observe.metrics import ERRORS
from kafka_retry.worker.intake import Intake
from kafka_retry.worker.partition import Checkpoint, Ownership, Partition

Questions = dict[Partition, list[Checkpoint]]


def find_unseen(
    admin: AdminClient, checkpoints: Mapping[Name, Sequence[Checkpoint]]
) -> dict[Name, range]:
    """The offsets of such records, for the partitions that have any."""
    unseen: dict[Name, range] = {}
    for turn in range(max(map(len, checkpoints.values()), default=0)):
        asked = {name: each[turn] for name, each in checkpoints.items() if turn < len(each)}
        next_millisecond = {name: each.read_until + 0.0015 for name, each in asked.items()}
        ends = {name: each.end for name, each in asked.items()}
        for name, first in groups.first_after(admin, next_millisecond, ends).items():
            if found := range(first, ends[name]):
                known = unseen.get(name, found)
                unseen[name] = range(min(known.start, found.start), max(known.stop, found.stop))
    return unseen


class Audit:
    """The loop asks and applies; `answer` blocks, and is for another thread."""

    def __init__(self, namespace: str, intake: Intake) -> None:
        self._intake = intake
        self._errors = ERRORS.labels(namespace, "log_truncated")
        self._answers: deque[tuple[Partition, list[Checkpoint], range]] = deque()
        self._to_reopen: dict[Partition, set[int]] = {}

    def ask(self) -> Questions:
        return {p: list(p.unaudited) for p in self._intake.owned() if p.unaudited}

    def answer(self, admin: AdminClient, questions: Questions) -> None:
        unseen = find_unseen(admin, {p.name: asked for p, asked in questions.items()})
        for partition, asked in questions.items():
            self._answers.append((partition, asked, unseen.get(partition.name, range(0))))

    def apply(self, now: float) -> None:
        while self._answers:
            partition, asked, unseen = self._answers.popleft()
            if asked[0] not in partition.unaudited or partition in self._to_reopen:
                continue  # it was asked twice
            if unseen:
                log.error("%s lost its end, and is read again from %d", partition, unseen.start)
                self._errors.inc()
                self._to_reopen[partition] = set(unseen)
            else:
                partition.unaudited = [each for each in partition.unaudited if each not in asked]
                partition.changed = True
        for partition in list(self._to_reopen):
            self._reopen(partition, now)

    def _reopen(self, partition: Partition, now: float) -> None:
        """An offset waits while the lost record that had it is still in hand."""
        waiting = self._to_reopen.pop(partition)
        if partition.ownership is not Ownership.OURS:
            return  # its next owner will ask again
        if free := waiting.difference(partition.offsets.taken):
            self._intake.reopen(partition, free)
        if waiting := waiting - free:
            self._to_reopen[partition] = waiting
        else:
            partition.unaudited.clear()
            partition.read_until = max(partition.read_until, now + self._intake.skew)
