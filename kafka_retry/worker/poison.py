"""Finds a task that kills its process, with nothing but the commits to remember by.

Each commit says what the next owner should believe if this process dies now. After two deaths
in a row, a worker names each task in a commit before starting it. Those named at the next death
are suspects, and are tried one at a time. One that is on trial at two more deaths is guilty.
"""

import re
from collections.abc import Collection
from itertools import islice

from kafka_retry.observe.logs import log
from kafka_retry.worker.line import Line
from kafka_retry.worker.lines import Lines
from kafka_retry.worker.partition import Job, Partition, Suspicion

_DEATHS_TO_WATCH = 2
_TRIALS_TO_CONVICT = 2
_SURVIVAL = 30.0  # after which the deaths are forgotten
_NAMED_A_LINE = 16
_FIRST_TRIAL = 1.0  # how long others wait for a suspect; four times as long after each death
_MAX_NOTE = 800
_NOTE = re.compile(r"[0-9]{1,9}(,[0-9]{1,19}:[0-9]{1,9}:[0-9]{1,9})*")


def is_guilty(job: Job) -> bool:
    suspicion = job.partition.suspects.get(job.offset)
    return suspicion is not None and suspicion.trials >= _TRIALS_TO_CONVICT


class Watch:
    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self.active = False
        self.awaiting: list[Job] = []  # named, and to start once a commit says so
        self._named: dict[Job, Line] = {}
        self._on_trial: Job | None = None
        self._forget_at = 0.0

    def inherit(self, partition: Partition, note: str, now: float) -> None:
        """Take in what a partition's last commit says."""
        deaths, *suspects = note.split(",") if _NOTE.fullmatch(note) else ["0"]
        entries = (map(int, suspect.split(":")) for suspect in suspects)
        partition.deaths = int(deaths)
        partition.suspects = {offset: Suspicion(*counts) for offset, *counts in entries}
        if partition.deaths or partition.suspects:
            self._forget_at = now + _SURVIVAL
        if not self.active and (partition.deaths >= _DEATHS_TO_WATCH or partition.suspects):
            log.warning("workers keep dying, so tasks start a few at a time to find the cause")
            self.active = True
            self._lines.retune(gated=True)

    def note(self, partition: Partition, leaving: bool) -> str:
        """For a partition's next commit. Unless it is the last one, it assumes the worst."""
        suspects = {o: s for o, s in partition.suspects.items() if partition.offsets.is_open(o)}
        partition.suspects = dict(suspects)
        for job in () if leaving else self._named:
            if job.partition is partition and _unfinished(job):
                deaths, trials = suspects.get(job.offset, (0, 0))
                suspects[job.offset] = Suspicion(deaths + 1, trials + (job is self._on_trial))
        worst_first = sorted(suspects.items(), key=lambda entry: entry[1][::-1], reverse=True)
        entries = "".join(f",{offset}:{s.deaths}:{s.trials}" for offset, s in worst_first)
        note = f"{partition.deaths + (not leaving)}{entries}"
        return note if len(note) <= _MAX_NOTE else note[:_MAX_NOTE].rpartition(",")[0]

    def step(self, partitions: Collection[Partition], now: float) -> None:
        """Name the next jobs to start, or end the watch."""
        self._named = {job: line for job, line in self._named.items() if _unfinished(job)}
        self.awaiting = [job for job in self.awaiting if job in self._named]
        if self.awaiting or self._trial_goes_on(now):
            return
        if suspects := self._queued_suspects(partitions):
            if not any(self._just_started(job, now) for job in self._named):
                self._try(max(suspects, key=_guilt))
        elif self._forget_at and now >= self._forget_at:
            self._forget(partitions)
        elif self.active:
            for line in self._lines.active:
                room = _NAMED_A_LINE - sum(named is line for named in self._named.values())
                waiting = [job for job in line.first(_NAMED_A_LINE) if job not in self._named]
                for job in islice(waiting, max(room, 0)):
                    self._name(job, line)

    def committed(self, jobs: list[Job]) -> None:
        """A commit that named these has been acknowledged."""
        for job in jobs:
            job.cleared = True
        self.awaiting = [job for job in self.awaiting if not job.cleared]

    @property
    def needs_steps(self) -> bool:
        return bool(self._forget_at)

    def _trial_goes_on(self, now: float) -> bool:
        if (job := self._on_trial) is None:
            return False
        deaths = job.partition.suspects.get(job.offset, (1, 0))[0]
        alone_until = (job.started_at or now) + _FIRST_TRIAL * 4 ** min(deaths - 1, 4)
        if job in self._named and now < alone_until:
            return True
        self._on_trial, job.partition.changed = None, True
        return False

    def _queued_suspects(self, partitions: Collection[Partition]) -> list[Job]:
        jobs = (p.offsets.taken.get(offset) for p in partitions for offset in p.suspects)
        return [
            job
            for job in jobs
            if job and job.queued_at and not (job.started_at or job.unacknowledged or job.cleared)
        ]

    def _just_started(self, job: Job, now: float) -> bool:
        return 0 < now - job.started_at < _FIRST_TRIAL

    def _try(self, job: Job) -> None:
        for line in self._lines.active:
            if line.put_first(job):
                self._on_trial = job
                self._name(job, line)

    def _name(self, job: Job, line: Line) -> None:
        self._named[job] = line
        self.awaiting.append(job)
        job.partition.changed = True

    def _forget(self, partitions: Collection[Partition]) -> None:
        self.active, self._forget_at = False, 0.0
        self._lines.retune(gated=False)
        for partition in partitions:
            partition.deaths, partition.changed = 0, True


def _unfinished(job: Job) -> bool:
    return job.partition.offsets.taken.get(job.offset) is job and not job.unacknowledged


def _guilt(job: Job) -> tuple[int, int]:
    deaths, trials = job.partition.suspects[job.offset]
    return trials, deaths
