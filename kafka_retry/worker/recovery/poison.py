"""Finds a task that kills its process, with nothing but the commits to remember by.

Each commit says what the next owner should believe if this process dies now. After two deaths
in a row, a worker names each task in a commit before starting it. Those named at the next death
are suspects, and are tried one at a time. One that is on trial at two more deaths is guilty.
"""

import re
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from kafka_retry.observe.logs import log
from kafka_retry.worker.engine.intake import Intake
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.partition import Partition
from kafka_retry.worker.engine.queue import TaskQueue
from kafka_retry.worker.engine.queues import Queues

_DEATHS_TO_LOOK = 2
_TRIALS_TO_CONVICT = 2
_SURVIVAL = 30.0  # after which the deaths are forgotten
_NAMED_A_QUEUE = 16
_FIRST_TRIAL = 1.0  # how long others wait for a suspect; four times as long after each death
_MAX_NOTE = 800
_NOTE = re.compile(r"[0-9]{1,9}(,[0-9]{1,19}:[0-9]{1,9}:[0-9]{1,9})*")


class Suspicion(NamedTuple):
    deaths: int  # of workers, while the record's task was running
    trials: int  # those of them at which it was on trial


class PoisonDetector:
    def __init__(self, intake: Intake, queues: Queues) -> None:
        self._intake, self._queues = intake, queues
        self.is_looking = False
        self.awaiting: list[Job] = []  # named, and to start once a commit says so
        self._deaths: WeakKeyDictionary[Partition, int] = WeakKeyDictionary()  # in a row
        self._suspects: WeakKeyDictionary[Partition, dict[int, Suspicion]] = WeakKeyDictionary()
        self._named: dict[Job, TaskQueue] = {}
        self._on_trial: Job | None = None
        self._forget_at = 0.0

    def inherit(self, partition: Partition, note: str, now: float) -> None:
        """Take in what a partition's last commit says."""
        deaths, *suspects = note.split(",") if _NOTE.fullmatch(note) else ["0"]
        entries = (map(int, suspect.split(":")) for suspect in suspects)
        self._deaths[partition] = int(deaths)
        self._suspects[partition] = {offset: Suspicion(*counts) for offset, *counts in entries}
        if int(deaths) or suspects:
            self._forget_at = now + _SURVIVAL
        if not self.is_looking and (int(deaths) >= _DEATHS_TO_LOOK or suspects):
            log.warning("workers keep dying, so tasks start a few at a time to find the cause")
            self._look(True)

    def suspects(self, job: Job) -> Suspicion | None:
        return self._suspects.get(job.partition, {}).get(job.offset)

    def is_guilty(self, job: Job) -> bool:
        suspicion = self.suspects(job)
        return suspicion is not None and suspicion.trials >= _TRIALS_TO_CONVICT

    def note(self, partition: Partition, leaving: bool) -> str:
        """For a partition's next commit. Unless we are leaving, it counts our own death."""
        known = self._suspects.get(partition, {})
        suspects = {offset: s for offset, s in known.items() if partition.offsets.is_open(offset)}
        self._suspects[partition] = dict(suspects)
        for job in () if leaving else self._named:
            if job.partition is partition and _unfinished(job):
                deaths, trials = suspects.get(job.offset, (0, 0))
                suspects[job.offset] = Suspicion(deaths + 1, trials + (job is self._on_trial))
        worst_first = sorted(suspects.items(), key=lambda entry: entry[1][::-1], reverse=True)
        entries = "".join(f",{offset}:{s.deaths}:{s.trials}" for offset, s in worst_first)
        note = f"{self._deaths.get(partition, 0) + (not leaving)}{entries}"
        return note if len(note) <= _MAX_NOTE else note[:_MAX_NOTE].rpartition(",")[0]

    def step(self, now: float) -> None:
        """Name the next jobs to start, or stop looking."""
        if not self._forget_at:
            return
        self._named = {job: queue for job, queue in self._named.items() if _unfinished(job)}
        self.awaiting = [job for job in self.awaiting if job in self._named]
        if self.awaiting or self._trial_goes_on(now):
            return
        if suspects := self._queued_suspects():
            if not any(0 < now - job.started_at < _FIRST_TRIAL for job in self._named):
                self._try(max(suspects, key=lambda job: (self.suspects(job) or ())[::-1]))
        elif now >= self._forget_at:
            self._deaths.clear()
            self._forget_at = 0.0
            self._look(False)
        elif self.is_looking:
            for queue in self._queues.active:
                room = _NAMED_A_QUEUE - sum(named is queue for named in self._named.values())
                waiting = [job for job in queue.first(_NAMED_A_QUEUE) if job not in self._named]
                for job in islice(waiting, max(room, 0)):
                    self._name(job, queue)

    def committed(self, jobs: list[Job]) -> None:
        """A commit that named these has been acknowledged."""
        for job in jobs:
            job.cleared = True
        self.awaiting = [job for job in self.awaiting if not job.cleared]

    def _trial_goes_on(self, now: float) -> bool:
        if (job := self._on_trial) is None:
            return False
        deaths = (self.suspects(job) or (1, 0))[0]
        alone_until = (job.started_at or now) + _FIRST_TRIAL * 4 ** min(deaths - 1, 4)
        if job in self._named and now < alone_until:
            return True
        self._on_trial = None
        return False

    def _queued_suspects(self) -> list[Job]:
        owned = self._intake.owned()
        jobs = (p.offsets.taken.get(offset) for p in owned for offset in self._suspects.get(p, ()))
        return [
            job
            for job in jobs
            if job and job.queued_at and not (job.started_at or job.unacknowledged or job.cleared)
        ]

    def _try(self, job: Job) -> None:
        for queue in self._queues.active:
            if queue.put_first(job):
                self._on_trial = job
                self._name(job, queue)

    def _name(self, job: Job, queue: TaskQueue) -> None:
        self._named[job] = queue
        self.awaiting.append(job)

    def _look(self, looking: bool) -> None:
        self.is_looking = looking
        self._queues.retune(only_cleared=looking)


def _unfinished(job: Job) -> bool:
    return job.partition.offsets.taken.get(job.offset) is job and not job.unacknowledged
