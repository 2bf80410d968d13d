"""Steady load for a long time. Memory, threads and file descriptors must stay flat."""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import median

import psutil

from kafka_retry.embedded import EmbeddedKafka
from tests.faults.promises import failures, judge
from tests.faults.system import System
from tests.support.databases import PostgreSQL
from tests.support.deployment import Deployment

_ALLOWED_GROWTH = {"MiB": 15, "threads": 4, "files": 4}


def sample(process):
    it = psutil.Process(process.pid)
    return {"MiB": process.memory(), "threads": it.num_threads(), "files": it.num_fds()}


def soak(live, database, minutes, per_second):
    system = System(live, database, Random(0), per_second)
    system.start(workers=1)
    system.start_records()
    system.add_hung_tasks(3000)
    parts = {"worker": system.workers[0], "sink": system.sink, "caller": system.caller}
    samples = []
    for _ in range(60):
        time.sleep(minutes)
        samples.append({name: sample(process) for name, process in parts.items()})
    flat = True
    for name in parts:
        for unit, allowed in _ALLOWED_GROWTH.items():
            early, late = (
                median(s[name][unit] for s in part) for part in (samples[10:20], samples[50:])
            )
            print(f"{name} {unit}: {early:.0f} in the second sixth, {late:.0f} in the last")
            flat &= late - early <= allowed
    broken = failures(judge(seen := system.finish(patience=60)))
    print(f"{len(seen.told):,} tasks; broken promises: {broken or 'none'}")
    return flat and not broken


parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
parser.add_argument("--minutes", type=float, default=30)
parser.add_argument("--per-second", type=int, default=200)
with (
    EmbeddedKafka() as kafka,
    PostgreSQL() as server,
    tempfile.TemporaryDirectory() as folder,
    Deployment(kafka, "soak", Path(folder), quiet=True, database_url=server.new_database()) as live,
):
    passed = soak(live, server, **vars(parser.parse_args()))
sys.exit(0 if passed else 1)
