"""Each promise as a checker over what was seen from outside. Each yields its violations."""

from collections import Counter
from dataclasses import dataclass, field
from uuid import UUID

from tests.faults.order import in_order
from tests.faults.work import DELAYS, attempts_of, status_of

_PROMPT = 5.0  # seconds late, with no fault to blame
_COMMIT_GAP = 2.0  # before a crash; a second is promised, on a machine that is not overloaded
_LEASED = "ahead", "late"
_MEMORY_MIB = 300
_WRITES_A_RUN = 4


@dataclass
class Fault:
    name: str
    began: float
    ended: float  # with the time that recovery may take
    clean: bool  # whether it may cause no repeats


@dataclass
class Evidence:
    told: dict = field(default_factory=dict)  # item: the task id that its caller was given
    runs: dict = field(default_factory=dict)  # item: its runs, from the handlers' ledger
    faults: list = field(default_factory=list)
    dead_letters: set = field(default_factory=set)  # task ids, from Kafka
    statuses: dict = field(default_factory=dict)  # task id: status, from the database
    recorded: dict = field(default_factory=dict)  # task id: how many attempt numbers it has there
    records: int = 0  # written to the ordered topic
    topic_size: int = 0
    record_notes: list = field(default_factory=list)
    strikes: dict = field(default_factory=dict)  # pid: when it was killed, stopped or frozen
    thaws: dict = field(default_factory=dict)
    peak_memory: float = 0
    tier_writes: int = 0  # apart from the hung handler's

    def disturbed(self, start, end, faults=None):
        faults = self.faults if faults is None else faults
        return any(fault.began <= end and start <= fault.ended for fault in faults)

    def was_struck(self, pid, start, end):
        return any(start - 1 <= at <= end for at in self.strikes.get(pid, ()))

    def retries(self):
        """Each retry that ran: its runs, the runs before it, and the delay between them."""
        for runs in self.runs.values():
            for number, delay in enumerate(DELAYS, 1):
                before = [run for run in runs if run.number == number]
                after = [run for run in runs if run.number == number + 1]
                if before and after:
                    yield after, before, delay

    def repeats(self):
        """The first two runs of each task's first attempt that ran more than once."""
        for runs in self.runs.values():
            counts = Counter(run.number for run in runs)
            if twice := [run for run in runs if counts[run.number] > 1]:
                yield sorted(twice, key=lambda run: (run.number, run.real_at))[:2]


def never_lost(seen):
    for item, task_id in seen.told.items():
        if attempts_of(item) not in (run.number for run in seen.runs.get(item, ())):
            yield f"item {item} never had its last attempt"
        elif status_of(item) == "dead" and task_id not in seen.dead_letters:
            yield f"item {item} is not a dead letter"


def never_early(seen):
    skews = [fault for fault in seen.faults if fault.name == "skew_clocks"]
    for after, before, delay in seen.retries():
        # A leased attempt is ended by a worker that the ledger does not name, on its own clock.
        if before[0].handler in _LEASED and seen.disturbed(
            before[0].real_at, after[0].real_at, skews
        ):
            continue
        if min(run.at for run in after) < min(run.at for run in before) + delay:
            yield f"{after} came less than {delay} s after {before}"


def never_blocked(seen):
    judged = 0
    for (run, *_), (previous, *_), delay in seen.retries():
        if not seen.disturbed(previous.real_at, previous.real_at + delay + _PROMPT):
            judged += 1
            if run.real_at - previous.real_at - delay > _PROMPT:
                yield f"{run} was {run.real_at - previous.real_at - delay:.1f} s late"
    if not judged:
        yield "no retry fell in a calm time"


def rarely_twice(seen):
    unclean = [fault for fault in seen.faults if not fault.clean]
    # Whatever is not trimmed yet runs again: all that follows a partition's oldest open record.
    deletions = [fault for fault in unclean if fault.name == "delete_offsets"]
    for run, again in seen.repeats():
        # A crash can also duplicate a record's move between tiers, before either copy runs.
        earlier = [each.real_at for each in seen.runs[run.item] if each.number == run.number - 1]
        waiting_since = min(*earlier or [_made_at(run.task_id)], run.real_at)
        crashed = seen.disturbed(waiting_since, run.real_at + _COMMIT_GAP, unclean)
        if not (crashed or seen.disturbed(run.real_at, again.real_at, deletions)):
            yield f"{run} was repeated, with no crash to blame"


def _made_at(task_id):
    """A version 7 UUID begins with its time, in milliseconds."""
    return (UUID(task_id).int >> 80) / 1000


def one_task(seen):
    for item, runs in seen.runs.items():
        if len(ids := {run.task_id for run in runs} | {seen.told.get(item, runs[0].task_id)}) > 1:
            yield f"item {item} became the tasks {ids}"
        if item < 0:
            yield f"item {item} became a task, though its transaction rolled back"


def on_record(seen):
    for item, task_id in seen.told.items():
        found = seen.statuses.get(task_id), seen.recorded.get(task_id)
        if found != (status_of(item), attempts_of(item)):
            yield f"item {item} has the status and attempts {found}"


def bounded(seen):
    if seen.peak_memory > _MEMORY_MIB:
        yield f"a worker took {seen.peak_memory:.0f} MiB"
    runs = sum(map(len, seen.runs.values())) + sum(note[1] > 1 for note in seen.record_notes)
    if seen.tier_writes > _WRITES_A_RUN * runs:
        yield f"{runs} runs took {seen.tier_writes} writes"


PROMISES = (
    never_lost,
    never_early,
    never_blocked,
    rarely_twice,
    one_task,
    on_record,
    bounded,
    in_order,
)


def violations(seen):
    """The broken promises, each with its count and a few examples."""
    found = {promise.__name__: list(promise(seen)) for promise in PROMISES}
    return {name: (len(cases), cases[:3]) for name, cases in found.items() if cases}
