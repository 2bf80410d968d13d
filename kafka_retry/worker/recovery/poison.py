"""Finds a task that kills its process, with nothing but the commits to remember by.

Each commit says what the next owner should believe if this process dies now. After two deaths
in a row, a worker names each task in a commit before starting it. Those named at the next death
are suspects, and are tried one at a time: each runs to its end before the next starts. One that is
on trial at two more deaths is guilty.

Deaths are forgotten for each handler apart, or one with a hung task would keep them in mind, and
slow all the others, for good.
"""

import re
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from kafka_retry.core.bookmarks import handler_id
from kafka_retry.observe.logs import log
from kafka_retry.worker.engine.job import Job
from kafka_retry.worker.engine.partition import Ownership, Partition
from kafka_retry.worker.engine.queue import TaskQueue
from kafka_retry.worker.engine.queues import Queues

_DEATHS_TO_LOOK = 2
_TRIALS_TO_CONVICT = 2
_SURVIVAL = 30.0  # deaths are forgotten once all that was queued within this time has ended
_CLEARING = 5.0  # a handler is watched no more once it has ended all that was queued within this
_NAMED_A_QUEUE = 16
# How long all other tasks wait for one on trial. Its own handler's wait four times as long for
# each death.
_ALONE = 1.0
_MAX_NOTE = 680
_MOST_IN_QUESTION = 10
# Deaths in a row, and suspects. Then, if the suspects or some of those deaths concern only some
# handlers: how many deaths concern all, and those handlers' ids.
_NOTE = re.compile(
    r"([0-9]{1,9})((?:,[0-9]{1,19}:[0-9]{1,9}:[0-9]{1,9})*)(?:;([0-9]{1,9})((?:,[0-9]{1,10})*))?"
)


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
        self._survives_at = self._clears_at = self._check_at = self._tried_at = 0.0
        self._recent: WeakKeyDictionary[Partition, int] = WeakKeyDictionary()  # concerning all
        self._in_question: set[int] = set()  # the handlers that the others concern
        self._watched: set[str] = set()  # the handlers whose tasks must be named before they start

    def inherit(self, partition: Partition, note: str, now: float) -> None:
        """Take in what a partition's last commit says."""
        found = _NOTE.fullmatch(note)
        deaths, suspects, recent, ids = found.groups("") if found else ("0", "", "", "")
        entries = (map(int, suspect.split(":")) for suspect in suspects.split(",")[1:])
        self._deaths[partition], self._recent[partition] = int(deaths), int(recent or deaths)
        self._suspects[partition] = {offset: Suspicion(*counts) for offset, *counts in entries}
        self._in_question.update(map(int, ids.split(",")[1:]))
        if int(deaths) or suspects:
            self._survives_at = now + _SURVIVAL
            self._clears_at = self._check_at = now + _CLEARING
        if int(deaths) >= _DEATHS_TO_LOOK or suspects:
            names = {handler.name for handler in self._queues.handlers()}
            if recent and int(recent) < _DEATHS_TO_LOOK:
                names = {name for name in names if _id(name) in self._in_question}
            elif not self.is_looking:
                log.warning("workers keep dying, so tasks start a few at a time to find the cause")
            self._watch(self._watched | names)

    def watches(self, queue: TaskQueue) -> bool:
        return queue.handler.name in self._watched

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
        deaths, recent = (
            each.get(partition, 0) + (not leaving) for each in (self._deaths, self._recent)
        )
        note = f"{deaths}{entries}"
        note = note if len(note) <= _MAX_NOTE else note[:_MAX_NOTE].rpartition(",")[0]
        ids = self._in_question.union(map(_id, self._watched if suspects else ()))
        if (recent < deaths or suspects) and len(ids) <= _MOST_IN_QUESTION:
            note += f";{recent}{''.join(f',{id}' for id in sorted(ids))}"
        return note

    def step(self, now: float) -> None:
        """Name the next jobs to start, or stop looking."""
        if self._survives_at and now >= self._check_at:
            self._check_at = now + 1
            self._check_survival(now)
        if not self.is_looking:
            return
        self._named = {
            job: queue
            for job, queue in self._named.items()
            # A record whose partition has gone is never settled here.
            if _unfinished(job)
            and (job in queue.running or job.partition.ownership is not Ownership.GONE)
        }
        self.awaiting = [job for job in self.awaiting if job in self._named]
        if self._on_trial not in self._named:
            self._on_trial = None
        trial = self._on_trial
        if self.awaiting or (trial and now < (trial.started_at or self._tried_at) + _ALONE):
            return
        suspects, unread = self._waiting_suspects()
        if unread and now < self._survives_at:  # the one with most against it must go first
            return
        if not trial and (ready := self._with_room(suspects, now)):
            if not any(0 < now - job.started_at < _ALONE for job in self._named):
                job = max(ready, key=lambda job: (self.suspects(job) or ())[::-1])
                self._try(job, ready[job], now)
            return
        for queue in self._queues.active:
            if self.watches(queue):
                self._name_some(queue, suspects, now)

    def committed(self, jobs: list[Job]) -> None:
        """A commit that named these has been acknowledged."""
        for job in jobs:
            job.cleared = True
        self.awaiting = [job for job in self.awaiting if not job.cleared]

    def _with_room(self, jobs: list[Job], now: float) -> dict[Job, TaskQueue]:
        """The trial of one that cannot start, as behind hung attempts, would stop all others."""
        wanted = set(jobs)
        free = (queue for queue in self._queues.active if jobs and queue.has_room(now))
        return {job: queue for queue in free for job in queue.jobs() if job in wanted}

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

    def _name_some(self, queue: TaskQueue, suspects: list[Job], now: float) -> None:
        """Suspects, and other copies of their tasks, let the rest pass.

        A trial may last for as long as a task can hang. So it holds up only its own handler for
        long, and in the end lets go other handlers' suspects that have seen just one death.
        """
        if trial := self._on_trial:
            lasted = now - (trial.started_at or self._tried_at)
            if self._named[trial].handler is queue.handler:
                if lasted < _ALONE * 4.0 ** min(self._deaths_of(trial) - 1, 4):
                    return
            elif lasted > _SURVIVAL:
                suspects = [job for job in suspects if self._deaths_of(job) > 1]
            suspects = [*suspects, trial]
        barred = {*(job.identity for job in suspects), *self._convicted}
        if barred:
            front = queue.fronts(_NAMED_A_QUEUE)
            queue.put_last([j for j in front if j.identity in barred and j not in self._named])
        room = _NAMED_A_QUEUE - sum(named is queue for named in self._named.values())
        waiting = (job for job in queue.fronts(_NAMED_A_QUEUE) if job not in self._named)
        for job in islice([job for job in waiting if job.identity not in barred], max(room, 0)):
            self._name(job, queue)

    def _deaths_of(self, job: Job) -> int:
        return (self.suspects(job) or (1, 0))[0]

    def _check_survival(self, now: float) -> None:
        """A task that killed the last owner is among the first to be read, however slow it is."""
        is_rebalancing = any(p.ownership is Ownership.REVOKED for p in self._deaths)
        if is_rebalancing and now < self._survives_at + _SURVIVAL:
            return  # their suspects are out of sight, and may come straight back
        if now >= self._survives_at and (left := self._left_from(self._survives_at)) is not None:
            if not any(self._recent.values()):  # so a mere backlog brings nobody into question
                left = {name for name in left if _id(name) in self._in_question}
            self._recent.clear()
            self._in_question = set(map(_id, left))
            if not left:
                self._deaths.clear()
                self._suspects.clear()  # or each later owner would watch every handler
                self._convicted.clear()
                self._named, self.awaiting, self._on_trial, self._survives_at = {}, [], None, 0.0
                self._watch(set())
        if self.is_looking and not self._waiting_suspects()[1]:
            # A key's first record cannot be queued until its dead holder's lease has run out.
            ordered = {handler.name for handler in self._queues.handlers() if handler.is_ordered}
            unseen = ordered & self._watched if now < self._survives_at else set()
            left = self._left_from(self._clears_at)
            if left is not None:
                self._watch(self._watched & (left | unseen))

    def _left_from(self, time: float) -> set[str] | None:
        """The handlers with a suspect, or a job that was queued by then. None while such a job is
        on its way into a queue, or out."""
        jobs = (job for p in self._owned() for job in p.offsets.taken.values())
        left = [job for job in jobs if 0 < job.queued_at <= time or self.suspects(job)]
        names = {job: queue.handler.name for queue in self._queues.active for job in queue.jobs()}
        return {names[job] for job in left} if all(job in names for job in left) else None

    def _try(self, job: Job, queue: TaskQueue, now: float) -> None:
        if queue.put_first(job):
            self._on_trial, self._tried_at = job, now
            self._name(job, queue)

    def _name(self, job: Job, queue: TaskQueue) -> None:
        self._named[job] = queue
        self.awaiting.append(job)

    def _watch(self, handlers: set[str]) -> None:
        if handlers != self._watched:
            self._watched, self.is_looking = handlers, bool(handlers)
            self._queues.retune(watched=handlers)


def _unfinished(job: Job) -> bool:
    return job.partition.offsets.taken.get(job.offset) is job and not job.unacknowledged


def _id(name: str) -> int:
    return handler_id(name.encode())
