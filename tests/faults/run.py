"""One seeded run on three brokers and PostgreSQL, and its figures."""

import gc
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from random import Random

from tests.faults.faults import NEED_DISKS, upgrade
from tests.faults.places import KafkaWithALink, own_disk
from tests.faults.promises import repeats_of_tasks, writes_a_run
from tests.faults.system import System
from tests.faults.work import PARTITIONS
from tests.support.databases import PostgreSQL
from tests.support.deployment import Deployment, released_code

_BROKERS = {
    # Or a coordinator would move, and start every session anew, minutes after the fault to blame.
    "auto.leader.rebalance.enable": "false",
    # The newer protocol takes these from the broker. They are what workers ask of the classic one.
    "group.consumer.session.timeout.ms": 10_000,
    "group.consumer.min.session.timeout.ms": 10_000,
    "group.consumer.heartbeat.interval.ms": 1000,
    "group.consumer.min.heartbeat.interval.ms": 1000,
}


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
    """If `upgrade` is among the faults, it must come first."""
    with ExitStack() as stack:
        gc.disable()  # or going through millions of runs would stall the producer of records
        stack.callback(gc.enable)
        database, outbox = PostgreSQL(), folder
        if NEED_DISKS.intersection(faults):
            folder.chmod(0o755)  # for the database's user
            database.parent = stack.enter_context(own_disk(folder / "database"))
            outbox = stack.enter_context(own_disk(folder / "outbox"))
        kafka = stack.enter_context(KafkaWithALink(nodes=3, version=version, properties=_BROKERS))
        settings = {
            "database_url": stack.enter_context(database).new_database(),
            "partitions": PARTITIONS,
        }
        settings["outbox_url"] = f"sqlite:///{outbox}/outbox.db"
        live = stack.enter_context(Deployment(kafka, "faults", folder, quiet=True, **settings))
        live.worker_settings["consumer__group_protocol"] = protocol
        system = System(live, database, Random(seed), per_second, "", records_per_second)
        system.outbox_folder = outbox
        system.release = released_code("0.1.0", folder) if upgrade in faults else None
        system.start()
        for number, fault in enumerate(faults, 1):
            if not (system.release or system.seen.hung_tasks):
                system.start_records()
                system.add_hung_tasks(3000)
            told = f"{system.told_count():>9,} tasks"
            print(f"{time.strftime('%X')} {number:4} {fault.__name__:24} {told}", flush=True)
            system.inflict(fault, is_last=number == len(faults))
            system.seen.save(folder)  # in case the run does not reach its end
            system.check_alive()
        while system.told_count() < tasks or system.seen.records < records:
            system.check_alive()
            time.sleep(1)
        return system.finish(patience=90)


def figures(seen):
    runs = sum(map(len, seen.runs.values()))
    repeats, by_fault = Counter(), defaultdict(list)
    for _, count, crash in repeats_of_tasks(seen):
        repeats[crash] += count
    for crash in seen.crashes:
        by_fault[crash.fault].append(repeats[crash])
    starts = [note[:2] for note in seen.record_notes if note[1]]
    late = sorted(
        round(run.real_at - before[0].real_at - delay, 3)
        for run, before, delay in seen.retries()
        if before
    )
    return {
        "tasks": len(seen.told),
        "faults": len(seen.faults),
        "runs": runs,
        "repeated runs": repeats.total(),
        "repeated runs of each crash": {name: str(each) for name, each in by_fault.items()},
        "records in order": seen.records,
        "their repeated runs": len(starts) - len(set(starts)),
        "seconds until its partitions ran again": {n: str(s) for n, s in seen.takeovers.items()},
        "seconds that retries were late": {
            "p50": late[len(late) // 2],
            "p99": late[len(late) * 99 // 100],
            "most": late[-1],
        },
        "writes to tiers, for each run": round(writes_a_run(seen), 2),
        "peak worker memory, MiB": round(max(filter(None, seen.memory))),
    }
