"""Goes back for records that were given offsets which the group had already passed.

The loop asks which checkpoints are unchecked, the maintenance thread looks them up in Kafka, and
the loop acts on the answers. Until then, checkpoints travel in the commits.
"""

from collections import deque

from kafka_retry.core.checkpoints import Checkpoint
from kafka_retry.observe.logs import log
from kafka_retry.observe.metrics import ERRORS
from kafka_retry.worker.engine.intake import Intake
from kafka_retry.worker.engine.partition import Ownership, Partition

Questions = dict[Partition, list[Checkpoint]]


class TruncationCheck:
    def __init__(self, namespace: str, intake: Intake) -> None:
        self._intake = intake
        self._errors = ERRORS.labels(namespace, "log_truncated")
        self._answers: deque[tuple[Partition, list[Checkpoint], range]] = deque()
        self._to_reopen: dict[Partition, set[int]] = {}

    def is_pending(self) -> bool:
        return any(partition.checkpoints.unchecked for partition in self._intake.owned())

    def ask(self) -> Questions:
        return {p: list(asked) for p in self._intake.owned() if (asked := p.checkpoints.unchecked)}

    def answer(self, partition: Partition, asked: list[Checkpoint], unseen: range) -> None:
        """Any thread may call this."""
        self._answers.append((partition, asked, unseen))

    def step(self, now: float) -> None:
        while self._answers:
            partition, asked, unseen = self._answers.popleft()
            if asked[0] not in partition.checkpoints.unchecked or partition in self._to_reopen:
                continue  # it was asked twice
            if unseen:
                log.error("%s lost its end, and is read again from %d", partition, unseen.start)
                self._errors.inc()
                self._to_reopen[partition] = set(unseen)
            else:
                partition.checkpoints.drop(asked)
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
            partition.checkpoints.drop(partition.checkpoints.unchecked)
            partition.checkpoints.saw(now + self._intake.skew)
