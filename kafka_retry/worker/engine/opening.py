"""All that must be settled before a partition of a user's topic is read, and while it is."""

import re
from dataclasses import dataclass, replace
from math import inf

from kafka_retry.core.control import SEEK, STARTED, Key
from kafka_retry.core.offsets import Commit, Name, Offsets
from kafka_retry.core.order import Claim, PartitionRow, Review, Survey
from kafka_retry.handlers.diagnostics import host
from kafka_retry.observe.logs import log
from kafka_retry.observe.metrics import ERRORS
from kafka_retry.wire.entries import put, remove
from kafka_retry.wire.ids import new_id
from kafka_retry.worker.engine.partition import Ownership
from kafka_retry.worker.engine.records import SourcePartition, Stage
lazy from kafka_retry.worker.engine.source import Source

# What is settled, the poison detector's note, the offset below which records may have run (from
# an owner that is leaving cleanly), and after the @ the commit's own offset and the table's writes.
_METADATA = re.compile(r"[^/]*/([^/]*)/([0-9]{0,19})/@([0-9]{1,19}):([0-9]{1,19})")
REVIEW_INTERVAL, _QUIET_REVIEW_INTERVAL = 1.0, 60.0
_MOST_STRANDED = 500


class Opening:
    def __init__(self, source: Source, sure_for: float) -> None:
        """A commit shows that the group will give a partition to no other for `sure_for`."""
        self._source, self.sure_for, self._turns = source, sure_for, source.turns
        self.survey = Survey({}, {}, [], None)
        self._review_at = 0.0
        # It exists at zero, so that an alert sees the first.
        self._deleted = ERRORS.labels(source.settings.namespace, "records_deleted")

    def new_partition(
        self, name: Name, commit: Commit | None, own_note: str | None, now: float
    ) -> SourcePartition:
        """`own_note` is for one that has come straight back, whose commit may count our death."""
        partition = SourcePartition(self._source, name)
        partition.has_commit = partition.is_rewound = commit is not None
        if not commit:
            return partition
        partition.committed, partition.doubt_below = commit.offset, inf
        # A mirror copies metadata onto translated offsets, where it would settle unread records.
        if (ours := _METADATA.fullmatch(commit.metadata)) and int(ours[3]) == commit.offset:
            partition.offsets, partition.is_rewound = Offsets.of(commit), False
            partition.doubt_below, partition.writes = float(ours[2] or inf), int(ours[4])
            self._turns.poison.inherit(partition, own_note or ours[1], now)
        else:
            partition.offsets.skip_to(commit.offset)
        return partition

    def commits(self, partitions: list[SourcePartition], leaving: bool) -> dict[Name, Commit]:
        """For those whose position is known to be right."""
        known = (each for each in partitions if each.claimed_at and each.stage is not Stage.STOPPED)
        return {partition.name: self._commit(partition, leaving) for partition in known}

    def _commit(self, partition: SourcePartition, leaving: bool) -> Commit:
        offsets = partition.offsets
        commit, note = offsets.commit(), self._turns.poison.note(partition, leaving)
        if leaving and (commit.dropped or offsets.taken):
            partition.doubt_below = max(partition.doubt_below, offsets.end)
        doubt = f"{partition.doubt_below:.0f}" if leaving else ""
        metadata = f"{commit.metadata}/{note}/{doubt}/@{commit.offset}:{partition.writes}"
        return replace(commit, metadata=metadata)

    def located(self, partition: SourcePartition, low: int, high: int, now: float) -> None:
        """With the ends of its log."""
        source, offsets = self._source, partition.offsets
        if partition.stage is not Stage.LOCATING or partition.ownership is not Ownership.OURS:
            return
        if not partition.has_commit and self._key(partition) in self._turns.control.all(STARTED):
            self._stop(partition, "its commit has vanished")
        elif offsets.position > high:
            self._stop(partition, f"its commit is {offsets.position}, but its log ends at {high}")
        else:
            if not partition.has_commit:
                at_first = source.first_partitions.get(partition.topic, 0)
                skips = source.handler.start == "latest" and partition.number < at_first
                offsets.skip_to(high if skips else low)
            if (deleted := low - offsets.position) > 0:
                log.error("%s: up to %d records were deleted unread", partition, deleted)
                self._deleted.inc(deleted)
            offsets.skip_to(low)
            partition.has_commit = True
            partition.doubt_below = min(partition.doubt_below, high)
            if source.queues.once:
                partition.last_wanted = min(partition.last_wanted, high - 1)
            self._claim(partition, now)

    def claim_again(self, partition: SourcePartition) -> None:
        """A former owner has claimed it since, or the table is not what it was."""
        if partition.stage is Stage.OPEN:
            self._source.close(partition, Stage.CLAIMING)
            self._claim(partition, 0.0)

    def claimed(self, partition: SourcePartition, survey: Survey, now: float) -> None:
        row = survey.partitions[partition.id]
        if row.is_behind:
            why = "the key table has lost records that waited in it, as after a restore"
            self._stop(partition, why, str(row.rewind_to))
            return
        partition.writes, partition.is_rewound = row.writes, False
        partition.blocked = survey.keys[partition.id]
        partition.stage, partition.claimed_at = Stage.CONFIRMING, now

    def confirmed(self, partition: SourcePartition, offset: int, sent_at: float) -> None:
        """The broker has acknowledged a commit."""
        partition.committed = offset
        if sent_at < partition.claimed_at or partition.stage not in (Stage.CONFIRMING, Stage.OPEN):
            return
        if partition.stage is Stage.CONFIRMING:
            partition.stage = Stage.OPEN
            self._note_start(partition)
            self._review_at = 0.0
            self.look(sent_at)
        if self._source.handler.is_ordered:
            for each in self._source.owned():  # the group takes them all away at once, or none
                if each.stage is Stage.OPEN:
                    each.sure_until = max(each.sure_until, sent_at + self.sure_for)
        else:
            partition.sure_until = inf

    def look(self, now: float) -> None:
        source, seeks = self._source, self._turns.control.all(SEEK)
        for partition in source.owned() if seeks else ():
            seek = seeks.get(self._key(partition))
            if partition.stage is Stage.STOPPED and seek and seek != partition.seek:
                log.info("%s goes on at offset %s, as %s chose", partition, seek.value, seek.by)
                (anew,) = source.assign({partition.name: Commit(int(seek.value))}, now)
                anew.seek = seek
        if source.handler.is_ordered and now >= self._review_at:
            is_quiet = not any(partition.blocked for partition in source.owned())
            self._review_at = now + (_QUIET_REVIEW_INTERVAL if is_quiet else REVIEW_INTERVAL)
            self._turns.requests.ask(self)

    def review_by(self, time: float) -> None:
        self._review_at = min(self._review_at, time)

    def request(self, now: float) -> Review | None:
        source = self._source
        partitions = [each for each in source.owned() if each.stage is Stage.OPEN]
        if not partitions:
            self._review_at = now + REVIEW_INTERVAL
            return None
        return Review(
            source.id,
            {partition.id: partition.committed for partition in partitions},
            {partition.id: len(partition.blocked) for partition in partitions},
            0 if self._turns.stopping else min(source.queue.quota.room, _MOST_STRANDED),
        )

    def answered(self, survey: Survey, now: float) -> None:
        self.survey = survey
        for partition in self._source.owned():
            row = survey.partitions.get(partition.id)
            if row and row.owner == partition.owner and row.writes >= partition.writes:
                partition.writes = row.writes
                partition.blocked = survey.keys.get(partition.id, partition.blocked)
            elif row:
                self.claim_again(partition)
        survey.keys.clear()
        for key_id in survey.stranded:
            self._turns.ask(self._source.queue, key_id)
        if survey.stranded:
            self._review_at = now

    def _claim(self, partition: SourcePartition, now: float) -> None:
        if self._source.handler.is_ordered:
            partition.stage, partition.owner = Stage.CLAIMING, new_id()
            self._turns.requests.ask(_Claiming(self, partition))
        else:
            partition.stage, partition.claimed_at = Stage.CONFIRMING, now

    def _stop(self, partition: SourcePartition, why: str, where: str = "POSITION") -> None:
        name = self._source.handler.name
        place = f"--topic {partition.topic} --partition {partition.number}"
        partition.stage = Stage.STOPPED
        partition.trouble = f"{why}; go on with `kafka-retry topics seek {name} {where} {place}`"
        log.error("%s has stopped reading %s: %s", name, partition, partition.trouble)

    def _note_start(self, partition: SourcePartition) -> None:
        topics, key = self._source.settings.topics, self._key(partition)
        if key not in self._turns.control.all(STARTED):
            self._turns.outbound.announce(put(topics, (STARTED, *key), True, host()))
        if key in self._turns.control.all(SEEK):
            self._turns.outbound.announce(remove(topics, (SEEK, *key)))

    def _key(self, partition: SourcePartition) -> Key:
        return self._source.group, partition.topic, str(partition.number)


@dataclass(eq=False)
class _Claiming:
    opening: Opening
    partition: SourcePartition

    def request(self, now: float) -> Claim | None:
        it = self.partition
        row = PartitionRow(it.id, it.source.id, *it.name, it.owner, it.writes)
        row.rewind_to = it.offsets.commit().offset
        return Claim(row, it.is_rewound) if it.ownership is Ownership.OURS else None

    def answered(self, survey: Survey, now: float) -> None:
        self.opening.claimed(self.partition, survey, now)
