"""python -m tests.simulation [DURATION | --seed N]"""

import argparse
import multiprocessing
import tempfile
import time
from collections import defaultdict
from random import randrange

from kafka_retry.core.durations import parse_duration
from tests.simulation.model import Violation
from tests.simulation.world import simulate

SEEDS_A_PROCESS = 40  # which is then replaced, since each run leaves a megabyte behind


def outcome(seed):
    """How many tasks and records it had, or else what was broken, and how."""
    try:
        world = simulate(seed)
    except Exception as error:
        promise = str(error).partition(":")[0] if isinstance(error, Violation) else repr(error)
        return 0, promise, f"{error!r:.1500}"
    return len(world.model.tasks) + len(world.topic.records if world.topic else ()), "", ""


def search(first, seconds, processes):
    deadline, broken, tasks = time.monotonic() + seconds, defaultdict(list), 0
    seeds = range(first, first)
    while time.monotonic() < deadline:
        seeds = range(seeds.stop, seeds.stop + SEEDS_A_PROCESS * processes)
        with multiprocessing.get_context("fork").Pool(processes) as pool:
            for seed, (count, promise, how) in zip(seeds, pool.imap(outcome, seeds), strict=True):
                tasks += count
                if promise:
                    print(f"scripts/simulate --seed {seed}\n  {how}", flush=True)
                    broken[promise].append(seed)
    print(f"Seeds {first} to {seeds[-1]}: {tasks:,} tasks and records in the runs that passed.")
    for promise, its_seeds in broken.items():
        print(f"{promise}: {len(its_seeds)} runs")
    return not broken


parser = argparse.ArgumentParser()
parser.add_argument("duration", nargs="?", default="1h", type=parse_duration)
parser.add_argument("--seed", type=int, help="run just this one")
parser.add_argument("--first", type=int, default=randrange(10**9), help="the first seed")
parser.add_argument("--processes", type=int, default=1)
options = parser.parse_args()

with tempfile.TemporaryDirectory() as tempfile.tempdir:  # for the processes' databases
    if options.seed is not None:
        simulate(options.seed)
    elif not search(options.first, options.duration, options.processes):
        raise SystemExit(1)
