"""Each promise as a checker over the evidence. It yields a verdict on each case."""

from bisect import bisect_left
from collections import Counter
from itertools import accumulate
from uuid import UUID

from tests.faults.evidence import partitions_of
from tests.faults.order import in_order
from tests.faults.work import EXCUSED, KEPT, attempts_of, status_of

_PROMPT = 5.0  # seconds late, which a rebalance or a busy machine may make a retry
_MEMORY_MIB = 300
_WRITES_A_RUN = 2.5  # its own record, a hop, and a part in moving the hung tasks along


def never_lost(seen):
    """An item whose caller was refused, or killed before it could tell, is owed nothing."""
    yield from (EXCUSED for item in seen.runs if item not in seen.told)
    for item, task_id in seen.told.items():
        if attempts_of(item) not in (run.number for run in seen.runs.get(item, ())):
            yield f"item {item} never had its last attempt"
        elif status_of(item) == "dead" and task_id not in seen.dead_letters:
            yield f"item {item} is not a dead letter"
        else:
            yield KEPT


def never_early(seen):
    """In real time, whatever any process's clock says."""
    for run, before, delay in seen.retries():
        if not before:  # a write-ahead call whose caller was killed before it began
            yield EXCUSED
        elif run.real_at < before[0].real_at + delay:
            yield f"{run} came less than {delay} s after {before[0]}"
        else:
            yield KEPT


def never_blocked(seen):
    """A retry that a fault may have delayed must still be prompt once that is over."""
    delays = sorted(seen.delays, key=lambda delay: delay.began)
    ends = list(accumulate((delay.ended for delay in delays), max))
    for run, before, wait in seen.retries():
        # The last, since the write that followed an earlier one may have been lost.
        if not (previous := next((r for r in reversed(before) if r.real_at < run.real_at), None)):
            yield EXCUSED
            continue
        may_wait_until = due_at = max(previous.at, previous.real_at) + wait
        for delay in delays[bisect_left(ends, previous.real_at) :]:
            if delay.began > min(may_wait_until + _PROMPT, run.real_at):
                break
            if delay.covers(previous, run, seen.callers):
                may_wait_until = max(may_wait_until, delay.until)
        if (late := run.real_at - may_wait_until) > _PROMPT:
            yield f"{run} was {late:.1f} s later than any fault explains, after {previous}"
        else:
            yield KEPT if may_wait_until == due_at else EXCUSED


def rarely_twice(seen):
    repeats = Counter()
    for runs, count, crash in repeats_of_tasks(seen):
        repeats[crash] += count
        if crash:
            yield EXCUSED
        else:
            yield f"{runs} has a repeat, with no crash to blame" if count else KEPT
    for crash, count in repeats.items():
        if crash and count > crash.most:
            yield f"{crash} repeated {count} runs"


def repeats_of_tasks(seen):
    """Each task's runs, how many are repeats, and the last crash that met it before the first."""
    for runs in seen.runs.values():
        numbers, first_repeat = set(), None
        for run in sorted(runs, key=lambda run: run.real_at):
            first_repeat = first_repeat or (run if run.number in numbers else None)
            numbers.add(run.number)
        # A crash can also duplicate a record's move between tiers, before either copy runs.
        began, ended = _made_at(runs[0].task_id), (first_repeat or runs[-1]).real_at
        partitions = set().union(*map(partitions_of, runs))
        crashes = (
            crash
            for crash in reversed(seen.crashes)
            if crash.began <= ended and began <= crash.ended
            if crash.partitions is None or crash.partitions & partitions
        )
        yield runs, len(runs) - len(numbers), next(crashes, None)


def one_task(seen):
    for item, runs in seen.runs.items():
        if len(ids := {run.task_id for run in runs} | {seen.told.get(item, runs[0].task_id)}) > 1:
            yield f"item {item} became the tasks {ids}"
        else:
            yield KEPT if item >= 0 else f"item {item} ran, though its transaction rolled back"


def on_record(seen):
    yield from (EXCUSED for item in seen.runs if item not in seen.told)
    for item, task_id in seen.told.items():
        found = seen.statuses.get(task_id), seen.recorded.get(task_id)
        is_whole = found == (status_of(item), attempts_of(item))
        yield KEPT if is_whole else f"item {item} has the status and attempts {found}"


def bounded(seen):
    for memory in seen.memory:
        if memory is None:
            yield EXCUSED
        else:
            yield KEPT if memory <= _MEMORY_MIB else f"a worker took {memory:.0f} MiB"
    if (writes := writes_a_run(seen)) > _WRITES_A_RUN:
        yield f"each run took {writes:.1f} writes"


def writes_a_run(seen):
    runs = sum(map(len, seen.runs.values())) + sum(note[1] > 1 for note in seen.record_notes)
    return seen.tier_writes / (runs + seen.hung_tasks)


# Each with the least share of its cases that it must judge with no excuse.
PROMISES = {
    never_lost: 0.98,
    never_early: 0.99,
    never_blocked: 0.5,
    rarely_twice: 0.5,
    one_task: 1.0,
    on_record: 0.98,
    bounded: 0.95,
    in_order: 0.99,
}


def judge(seen):
    """For each promise: its cases, the share of them that was judged, and what broke it."""
    report = {}
    for promise, least in PROMISES.items():
        verdicts = Counter(promise(seen))
        cases, excused = verdicts.total(), verdicts.pop(EXCUSED, 0)
        del verdicts[KEPT]
        judged = 1 - excused / cases if cases else 0
        report[promise.__name__] = {
            "cases": cases,
            "judged": round(judged, 4),
            "too few judged": judged < least,
            "violations": verdicts.total(),
            "examples": list(verdicts)[:3],
        }
    return report


def failures(report):
    return {n: each for n, each in report.items() if each["violations"] or each["too few judged"]}


def _made_at(task_id):
    """A version 7 UUID begins with its time, in milliseconds."""
    return (UUID(task_id).int >> 80) / 1000
