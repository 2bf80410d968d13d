"""One seeded run on three brokers and PostgreSQL, and its figures."""

import time
from collections import Counter
from random import Random

from kafka_retry.embedded import EmbeddedKafka
from tests.faults.system import System
from tests.support.databases import PostgreSQL
from tests.support.deployment import Deployment

_CALM = 10.0


def schedule(random, kinds, count):
    """Every kind of fault in turn, in a new order each round."""
    rounds = (random.sample(kinds, len(kinds)) for _ in range(count))
    return [fault for one_round in rounds for fault in one_round][:count]


def run(
    folder,
    faults,
    *,
    seed,
    tasks,
    per_second,
    records=0,
    records_per_second=None,
    version="4.4.0",
    protocol="classic",
):
    random = Random(seed)
    with EmbeddedKafka(nodes=3, version=version) as kafka, PostgreSQL() as database:
        settings = {"database_url": database.new_database(), "partitions": 6}
        settings["outbox_url"] = f"sqlite:///{folder}/outbox.db"
        with Deployment(kafka, "faults", folder, quiet=True, **settings) as live:
            live.worker_settings["consumer__group_protocol"] = protocol
            system = System(live, database, random, per_second, "", records_per_second)
            system.start()
            system.add_hung_tasks(3000)
            time.sleep(_CALM)  # a time in which lateness has no excuse
            for number, fault in enumerate(faults, 1):
                print(f"{number:4} {fault.__name__:18} {system.told_count():>9,} tasks", flush=True)
                system.inflict(fault)
                system.check_alive()
                time.sleep(random.uniform(0, 2))
            while system.told_count() < tasks or system.seen.records < records:
                system.check_alive()
                time.sleep(1)
            return system.finish(patience=90)


def figures(seen):
    runs = sum(map(len, seen.runs.values()))
    distinct = sum(len({run.number for run in runs}) for runs in seen.runs.values())
    return {
        "tasks": len(seen.told),
        "records in order": seen.records,
        "their repeated runs": len(starts := [n[:2] for n in seen.record_notes if n[1]])
        - len(set(starts)),
        "faults": len(seen.faults),
        "runs": runs,
        "repeated runs": runs - distinct,
        "tasks repeated, by the nearest fault": dict(_repeats_by_fault(seen)),
        "seconds from a worker's kill to its tasks running elsewhere": sorted(_takeovers(seen)),
        "seconds that retries were late": _lateness(seen),
        "peak worker memory, MiB": round(seen.peak_memory),
    }


def _repeats_by_fault(seen):
    unclean = [fault for fault in seen.faults if not fault.clean]
    return Counter(
        next((f.name for f in reversed(unclean) if f.began <= again.real_at), "none")
        for _, again in seen.repeats()
    )


def _lateness(seen):
    late = sorted(
        round(run.real_at - previous.real_at - delay, 3)
        for (run, *_), (previous, *_), delay in seen.retries()
    )
    return {"p50": late[len(late) // 2], "p99": late[len(late) * 99 // 100], "most": late[-1]}


def _takeovers(seen):
    """By the last of the retries that were due in the second after the kill."""
    kills = {fault.began: 0.0 for fault in seen.faults if fault.name == "kill_worker"}
    for (run, *_), (previous, *_), delay in seen.retries():
        for killed_at in kills:
            on_time = abs(previous.at - previous.real_at) < 1
            if on_time and 0 <= previous.real_at + delay - killed_at < 1:
                kills[killed_at] = max(kills[killed_at], run.real_at - killed_at)
    return [round(seconds, 1) for seconds in kills.values() if seconds]
