"""What was seen from outside a run, and what each fault may excuse."""

import pickle
from dataclasses import dataclass, field
from zlib import crc32

from tests.faults.work import DELAYS, PARTITIONS


def partitions_of(run):
    """The numbers of those that its task came through. Release 0.1.0 does not say."""
    if run.strayed or (run.partition < 0 and run.number > 1):
        return set(range(PARTITIONS))
    of_lease = [crc32(run.task_id.encode()) % PARTITIONS] * (run.handler in ("ahead", "late"))
    return {run.partition, *of_lease}


@dataclass
class Delay:
    """Retries that waited at some time from `began` to `ended` need not run before `until`."""

    fault: str
    began: float
    ended: float
    until: float
    partitions: set | None = None  # by number, which a task keeps from one tier to the next
    handlers: set | None = None
    of_callers: bool = False  # only those that a caller wrote

    def covers(self, previous, run, callers):
        """The owner of the previous run's partition is the one that writes the retry."""
        passed = partitions_of(run) | {previous.partition}
        if previous.partition < 0 and previous.pid not in callers:  # a worker of release 0.1.0
            passed = set(range(PARTITIONS))
        return (
            previous.real_at <= self.ended
            and (self.partitions is None or self.partitions & passed)
            and (self.handlers is None or run.handler in self.handlers)
            and (previous.pid in callers or not self.of_callers)
        )


@dataclass(eq=False)
class Crash:
    """Tasks that were under way at some time from `began` to `ended` may have repeats."""

    fault: str
    began: float
    ended: float
    most: int  # repeated runs, with all that follow from them
    partitions: set | None = None


@dataclass
class Evidence:
    told: dict = field(default_factory=dict)  # item: the task id that its caller was given
    runs: dict = field(default_factory=dict)  # item: its runs, from the handlers' ledger
    faults: list = field(default_factory=list)  # their names
    delays: list = field(default_factory=list)
    crashes: list = field(default_factory=list)
    takeovers: dict = field(default_factory=dict)  # fault: seconds until its partitions ran again
    callers: set = field(default_factory=set)  # their pids
    dead_letters: set = field(default_factory=set)  # task ids, from Kafka
    statuses: dict = field(default_factory=dict)  # task id: status, from the database
    recorded: dict = field(default_factory=dict)  # task id: how many attempt numbers it has there
    records: int = 0  # written to the ordered topic
    topic_size: int = 0
    record_notes: list = field(default_factory=list)
    strikes: dict = field(default_factory=dict)  # pid: when it was killed, stopped or frozen
    thaws: dict = field(default_factory=dict)
    memory: list = field(default_factory=list)  # of a worker in MiB; None if it could not be read
    hung_tasks: int = 0
    tier_writes: int = 0

    def save(self, folder):
        (folder / "evidence.pickle").write_bytes(pickle.dumps(self))

    def was_struck(self, pid, start, end):
        return any(start - 1 <= at <= end for at in self.strikes.get(pid, ()))

    def retries(self):
        """The first run of each retry, the runs of the attempt before it, and their delay."""
        for runs in self.runs.values():
            for number, delay in enumerate(DELAYS, 1):
                if after := next((run for run in runs if run.number == number + 1), None):
                    yield after, [run for run in runs if run.number == number], delay
