"""A commit's metadata: all that one owner of a partition tells the next.

It has four parts, between slashes:
1. The offsets above the commit that are settled.
2. The poison detector's note.
3. From an owner that is leaving cleanly, a time: records appended before it may have run already.
4. The checkpoints, in milliseconds.
"""

import re
from dataclasses import replace

from kafka_retry.core.checkpoints import Checkpoint
from kafka_retry.core.offsets import Commit, Name
from kafka_retry.worker.engine.intake import Intake
from kafka_retry.worker.engine.partition import Partition
from kafka_retry.worker.recovery.poison import PoisonDetector

_CHECKPOINT = re.compile(r"([0-9]{1,19}):([0-9]{1,15})")


class CommitMetadata:
    def __init__(self, intake: Intake, poison: PoisonDetector) -> None:
        self._intake, self._poison = intake, poison

    def assign(
        self, commits: dict[Name, Commit], now: float, is_new_group: bool
    ) -> list[Partition]:
        """Own these partitions. Each is to be read, unpaused, from its offsets' `position`."""
        returning = set(self._intake.partitions.values())
        partitions = self._intake.assign(commits)
        for partition, commit in zip(partitions, commits.values(), strict=True):
            _, note, doubt, *_ = f"{commit.metadata}///".split("/")
            partition.checkpoints.keep(partition.offsets.end, checkpoints_in(commit))
            if partition not in returning:  # whose note is our own, and we have not died
                self._poison.inherit(partition, note, now)
                self._intake.take_up_to(partition, self._poison.last_suspect(partition))
            if doubt.isdecimal():
                self._intake.doubt(partition, float(doubt))
            elif note or not is_new_group:  # its owner died, or its commit was deleted
                self.doubt(partition, now)
        return partitions

    def commit(self, partition: Partition, leaving: bool, now: float) -> Commit:
        commit = partition.offsets.commit()
        if leaving and (commit.dropped or partition.offsets.taken):
            self.doubt(partition, now)
        doubt = f"{partition.doubt_until:.0f}" if leaving else ""
        checkpoints = partition.checkpoints.all(partition.offsets.end)
        written = ",".join(f"{end}:{1000 * at:.0f}" for end, at in checkpoints)
        parts = commit.metadata, self._poison.note(partition, leaving), doubt, written
        return replace(commit, metadata="/".join(parts))

    def doubt(self, partition: Partition, now: float) -> None:
        """Whatever the partition holds by now may have run elsewhere."""
        self._intake.doubt(partition, now + self._intake.skew + 1)


def checkpoints_in(commit: Commit) -> list[Checkpoint]:
    text = f"{commit.metadata}///".split("/")[3]
    return [Checkpoint(int(end), int(millis) / 1000) for end, millis in _CHECKPOINT.findall(text)]
