"""An action on tasks, from its confirmation to its end. It uses the commands' own operations."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import inf

from kafka_retry.core.control import Control
from kafka_retry.core.errors import Unavailable
from kafka_retry.core.filters import Filter
from kafka_retry.operate import config, dead_letters, tasks
from kafka_retry.settings import Settings
from kafka_retry.web.lists import Graveyard, read_graveyard
from kafka_retry.web.readings import explain
from kafka_retry.wire.ids import new_id

VERBS = {"replay": "Replay", "discard": "Discard", "cancel": "Cancel", "run-now": "Run now"}
ON_DEAD_LETTERS = "replay", "discard"

_MOST_JOBS = 100
_MOST_TASKS = 2_000_000  # in all the jobs that are kept
_FAILURE_SHOWN_FOR = 3600


@dataclass
class Job:
    """Its filter is frozen before it starts, so starting it again takes only what is left."""

    settings: Settings
    action: str
    wanted: Filter
    state: str = "ready"  # or counting, running, stopping, stopped, failed or done
    shown: Graveyard | None = None  # what was confirmed, if it is a bulk action
    control: Control = field(default_factory=Control)  # as it was then
    as_of: float = field(default_factory=time.time)  # of its last change of state
    done: int = 0
    taken: list[str] = field(default_factory=list)  # their ids
    rate: str = "200/s"
    error: str = ""
    only_if_open: bool = False
    id: str = field(default_factory=new_id)

    @property
    def verb(self) -> str:
        return VERBS[self.action]

    @property
    def total(self) -> int:
        return self.shown.total if self.shown else 1

    @property
    def is_busy(self) -> bool:
        return self.state in ("counting", "running", "stopping")

    def freeze(self) -> str:
        self.control = config.current(self.settings)
        self.shown = read_graveyard(self.settings, self.wanted, names := set[str]())
        self.wanted = Filter(frozen=frozenset(names))
        return "ready"

    def run(self, who: str, rate: float) -> str:
        for step in self._steps(who, rate):
            self.done += step
            if self.state == "stopping" and self.done < self.total:
                return "stopped"
        return "done"

    def _steps(self, who: str, rate: float) -> Iterable[int]:
        settings, wanted, taken = self.settings, self.wanted, self.taken
        if self.action == "replay":
            return dead_letters.replay(settings, wanted, rate=rate, actor=who, taken=taken)
        if self.action == "discard":
            return dead_letters.discard(settings, wanted, actor=who, taken=taken)
        if self.only_if_open and any(dead_letters.dead_letters(settings, wanted)):
            raise Unavailable("it has changed since the page showed it, and is now a dead letter")
        return (tasks.cancel if self.action == "cancel" else tasks.run_now)(settings, wanted, who)


class Jobs:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._jobs: dict[str, Job] = {}
        self._lock = threading.Lock()
        self._on_change = on_change

    def find(self, id: str, namespace: str) -> Job | None:
        job = self._jobs.get(id)
        return job if job and job.settings.namespace == namespace else None

    def worth_showing(self, namespace: str) -> list[Job]:
        """The bulk actions that are running, or that have lately failed."""
        since = time.time() - _FAILURE_SHOWN_FOR
        return [
            job
            for job in list(self._jobs.values())
            if job.shown and job.settings.namespace == namespace
            if job.is_busy or (job.state == "failed" and job.as_of > since)
        ]

    def add(self, job: Job) -> Job:
        with self._lock:
            for old in [each for each in self._jobs.values() if not each.is_busy]:
                held = sum(each.total for each in self._jobs.values())
                if len(self._jobs) < _MOST_JOBS and held < _MOST_TASKS:
                    break
                del self._jobs[old.id]
            self._jobs[job.id] = job
        return job

    def count(self, job: Job) -> None:
        self._begin(job, "counting", job.freeze).join(0.3)

    def start(self, job: Job, who: str, rate: float = inf) -> None:
        """A second press, while it runs, changes nothing."""

        def run() -> str:
            try:
                return job.run(who, rate)
            finally:
                self._on_change()

        with self._lock:
            if not job.is_busy:
                self._begin(job, "running", run)

    def stop(self, job: Job) -> None:
        with self._lock:
            job.state = "stopping" if job.state == "running" else job.state

    def _begin(self, job: Job, state: str, work: Callable[[], str]) -> threading.Thread:
        def run() -> None:
            try:
                ending = work()
            except Exception as error:
                ending, job.error = "failed", explain(error)
            with self._lock:
                job.state, job.as_of = ending, time.time()

        job.state, job.error = state, ""
        (thread := threading.Thread(target=run, daemon=True)).start()
        return thread
