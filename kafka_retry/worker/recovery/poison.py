"""Finds a task that kills its process, with nothing but the commits to remember by.

Each commit says what the next owner should believe if this process dies now. After two deaths
in a row, a worker names each task in a commit before starting it. Those named at the next death
are suspects, and are tried one at a time: each runs to its end before the next starts. One that is
on trial at two more deaths is guilty.
"""

import re
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from kafka_retry.observe.logs import log
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.partition import Partition
from kafka_retry.worker.engine.queue import TaskQueue
from kafka_retry.worker.engine.queues import Queues

_DEATHS_TO_LOOK = 2
_TRIALS_TO_CONVICT = 2
_SURVIVAL = 30.0  # deaths are forgotten once all that was queued within this time has ended
_NAMED_A_QUEUE = 16
_ALONE = 1.0  # how long all other tasks wait for one on trial; four times as long after a death
_MAX_NOTE = 800
_NOTE = re.compile(r"[0-9]{1,9}(,[0-9]{1,19}:[0-9]{1,9}:[0-9]{1,9})*")


class Suspicion(NamedTuple):
    deaths: int  # of workers, while the record's task was running
    trials: int  # those of them at which it was on trial


class PoisonDetector:
    def __init__(self, owned: Callable[[], list[Partition]], queues: Queues) -> None:
        self._owned, self._queues = owned, queues
        self.is_looking = False
        self.awaiting: list[Job] = []  # named, and to start once a commit says so
        self._deaths: WeakKeyDictionary[Partition, int] = WeakKeyDictionary()  # in a row
        self._suspects: WeakKeyDictionary[Partition, dict[int, Suspicion]] = WeakKeyDictionary()
        self._named: dict[Job, TaskQueue] = {}
        self._on_trial: Job | None = None
        self._convicted: set[object] = set()  # whose copies a marker will soon stop
        self._survives_at = self._check_at = 0.0

    def inherit(self, partition: Partition, note: str, now: float) -> None:
        """Take in what a partition's last commit says."""
        deaths, *suspects = note.split(",") if _NOTE.fullmatch(note) else ["0"]
        entries = (map(int, suspect.split(":")) for suspect in suspects)
        self._deaths[partition] = int(deaths)
        self._suspects[partition] = {offset: Suspicion(*counts) for offset, *counts in entries}
        if int(deaths) or suspects:
            self._survives_at = self._check_at = now + _SURVIVAL
        if not self.is_looking and (int(deaths) >= _DEATHS_TO_LOOK or suspects):
            log.warning("workers keep dying, so tasks start a few at a time to find the cause")
            self._look(True)

    def last_suspect(self, partition: Partition) -> int:
        return max(self._suspects.get(partition, ()), default=-1)

    def suspects(self, job: Job) -> Suspicion | None:
        return self._suspects.get(job.partition, {}).get(job.offset)

    def must_stay(self, job: Job) -> bool:
        """A task that may have killed the last owner is not held for a rate: suspicion is tied to
        its offset, which a hold would change."""
        return bool(self._survives_at) and job.appended_at <= job.partition.doubt_until

    def is_guilty(self, job: Job) -> bool:
        suspicion = self.suspects(job)
        if guilty := suspicion is not None and suspicion.trials >= _TRIALS_TO_CONVICT:
            self._convicted.add(job.identity)
        return guilty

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
        if self._survives_at and now >= self._check_at:
            self._check_at = now + 1
            self._forget_if_survived()
        if not self.is_looking:
            return
        self._named = {job: queue for job, queue in self._named.items() if _unfinished(job)}
        self.awaiting = [job for job in self.awaiting if job in self._named]
        if self._on_trial not in self._named:
            self._on_trial = None
        if self.awaiting or self._runs_alone(now):
            return
        suspects, unread = self._waiting_suspects()
        if unread and now < self._survives_at:  # the one with most against it must go first
            return
        if suspects and not self._on_trial:
            if not any(0 < now - job.started_at < _ALONE for job in self._named):
                self._try(max(suspects, key=lambda job: (self.suspects(job) or ())[::-1]))
        else:
            barred = {
                *(job.identity for job in [*suspects, *filter(None, [self._on_trial])]),
                *self._convicted,
            }
            for queue in self._queues.active:
                self._name_some(queue, barred)

    def committed(self, jobs: list[Job]) -> None:
        """A commit that named these has been acknowledged."""
        for job in jobs:
            job.cleared = True
        self.awaiting = [job for job in self.awaiting if not job.cleared]

    def _runs_alone(self, now: float) -> bool:
        if not (job := self._on_trial):
            return False
        deaths = (self.suspects(job) or (1, 0))[0]
        return now < (job.started_at or now) + _ALONE * 4.0 ** min(deaths - 1, 4)

    def _waiting_suspects(self) -> tuple[list[Job], bool]:
        """Those that are queued, and whether any has yet to be read."""
        queued, unread = [], False
        for partition in self._owned():
            for offset in self._suspects.get(partition, ()):
                if not (job := partition.offsets.taken.get(offset)):
                    unread |= partition.offsets.is_open(offset)
                elif job.queued_at and not (job.started_at or job.unacknowledged or job.cleared):
                    queued.append(job)
        return [job for job in queued if job.identity not in self._convicted], unread

    def _name_some(self, queue: TaskQueue, barred: set[object]) -> None:
        """Suspects, and other copies of their tasks, let the rest pass."""
        if barred:
            front = queue.fronts(_NAMED_A_QUEUE)
            queue.put_last([j for j in front if j.identity in barred and j not in self._named])
        room = _NAMED_A_QUEUE - sum(named is queue for named in self._named.values())
        waiting = (job for job in queue.fronts(_NAMED_A_QUEUE) if job not in self._named)
        for job in islice([job for job in waiting if job.identity not in barred], max(room, 0)):
            self._name(job, queue)

    def _forget_if_survived(self) -> None:
        """A task that killed the last owner is among the first to be read, however slow it is."""
        jobs = (job for p in self._owned() for job in p.offsets.taken.values())
        if not any(0 < job.queued_at <= self._survives_at or self.suspects(job) for job in jobs):
            self._deaths.clear()
            self._convicted.clear()
            self._named, self.awaiting, self._on_trial, self._survives_at = {}, [], None, 0.0
            self._look(False)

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
