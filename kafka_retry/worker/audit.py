"""Finds records that were given offsets which the group had already passed.

Brokers that all crash can lose the end of a log, and then use its offsets again. So after each
change of owner or leader, we ask whether any record below our position is newer than all we read.
"""

from collections import deque

from confluent_kafka.admin import AdminClient

from kafka_retry.kafka import groups
from kafka_retry.kafka.groups import Name
from kafka_retry.observe.logs import log
from kafka_retry.observe.metrics import ERRORS
from kafka_retry.worker.intake import Checkpoint, Intake
from kafka_retry.worker.partition import Ownership, Partition


class Audit:
    def __init__(self, namespace: str, intake: Intake) -> None:
        self._intake = intake
        self._errors = ERRORS.labels(namespace, "log_truncated")
        self._unseen: deque[tuple[Partition, set[int]]] = deque()

    def check(self, admin: AdminClient) -> set[Name]:
        """It blocks. Returns the partitions that hold such records, and must not be trimmed."""
        pending, rewritten = self._intake.checkpoints, set()
        while pending:
            batch: dict[Name, Checkpoint] = {}
            for checkpoint in pending.copy():
                if checkpoint.partition.name in batch:
                    break
                batch[checkpoint.partition.name] = checkpoint
            after = {
                name: each.read_until + 0.0015  # the next millisecond
                for name, each in batch.items()
                if each.partition.ownership is not Ownership.GONE  # and its topic perhaps with it
            }
            firsts = groups.first_after(admin, after, {n: each.end for n, each in batch.items()})
            for name, (partition, end, _) in batch.items():
                if firsts.get(name, end) < end:
                    log.error("%s lost its end, and is read again from %d", partition, firsts[name])
                    self._errors.inc()
                    self._unseen.append((partition, set(range(firsts[name], end))))
                    rewritten.add(name)
                pending.popleft()
        return rewritten

    def reopen(self) -> None:
        """For the loop. An offset waits while the lost record that had it is still in hand."""
        for _ in range(len(self._unseen)):
            partition, offsets = self._unseen.popleft()
            if partition.ownership is Ownership.OURS:
                if free := offsets.difference(partition.offsets.taken):
                    self._intake.reopen(partition, free)
                offsets -= free
            if offsets and partition.ownership is not Ownership.GONE:
                self._unseen.append((partition, offsets))
