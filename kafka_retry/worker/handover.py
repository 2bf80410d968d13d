"""A commit's metadata: all that one owner of a partition tells the next.

Its parts, between slashes, are the settled offsets; the poison watch's note; the time up to which
records may have run without a trace, which only an owner that is leaving knows; and the audit's
checkpoints, in milliseconds.
"""

import re
from dataclasses import replace

from kafka_retry.core.offsets import Commit
from kafka_retry.worker.intake import Intake
from kafka_retry.worker.partition import Checkpoint, Partition
from kafka_retry.worker.poison import Watch


def settled_part(commit: Commit) -> Commit:
    return Commit(commit.offset, commit.metadata.partition("/")[0])


def _inherit_checkpoints(partition: Partition, text: str) -> None:
    pairs = re.findall(r"([0-9]{1,19}):([0-9]{1,15})", text)
    theirs = [Checkpoint(int(end), int(millis) / 1000) for end, millis in pairs]
    partition.unaudited += theirs
    partition.read_until = max([partition.read_until, *(each.read_until for each in theirs)])
    partition.suspect_rewrite()


class Handover:
    def __init__(self, intake: Intake, watch: Watch) -> None:
        self.worked_before = False  # by this group, so a partition with no commit has lost it
        self._intake, self._watch = intake, watch

    def assign(self, commits: dict[tuple[str, int], Commit], now: float) -> list[Partition]:
        """Own these partitions. Each is to be read, unpaused, from its offsets' `position`."""
        returning = set(self._intake.partitions.values())
        partitions = self._intake.assign({name: settled_part(c) for name, c in commits.items()})
        for partition, commit in zip(partitions, commits.values(), strict=True):
            _, note, doubt, checkpoints, *_ = f"{commit.metadata}///".split("/")
            _inherit_checkpoints(partition, checkpoints)
            if partition not in returning:  # if it is, its last owner is alive: it is us
                self._watch.inherit(partition, note, now)
            if doubt.isdecimal():
                partition.doubt_until = float(doubt)
            elif note or self.worked_before:  # its owner died, or its commit was deleted
                self.doubt(partition, now)
        return partitions

    def commit(self, partition: Partition, leaving: bool, now: float) -> Commit:
        partition.changed = False
        commit = partition.offsets.commit()
        if leaving and (commit.dropped or partition.offsets.taken):
            self.doubt(partition, now)
        doubt = f"{partition.doubt_until:.0f}" if leaving else ""
        checkpoints = ",".join(f"{end}:{1000 * at:.0f}" for end, at in partition.checkpoints())
        parts = commit.metadata, self._watch.note(partition, leaving), doubt, checkpoints
        return replace(commit, metadata="/".join(parts))

    def doubt(self, partition: Partition, now: float) -> None:
        """Whatever the partition holds by now may have run elsewhere."""
        partition.doubt_until = now + self._intake.skew + 1
