"""python -m tests.simulation [DURATION | --seed N]"""

import argparse
import time
from collections import defaultdict
from itertools import count
from random import randrange

from kafka_retry.core.durations import parse_duration
from tests.simulation.model import Violation
from tests.simulation.world import simulate

parser = argparse.ArgumentParser()
parser.add_argument("duration", nargs="?", default="1h")
parser.add_argument("--seed", type=int, help="run just this one")
parser.add_argument("--first", type=int, default=randrange(10**9), help="the first seed")
options = parser.parse_args()

if options.seed is not None:
    simulate(options.seed)
    raise SystemExit
deadline, broken, tasks = time.monotonic() + parse_duration(options.duration), defaultdict(list), 0
for seed in count(options.first):
    try:
        world = simulate(seed)
        tasks += len(world.model.tasks) + len(world.topic.records if world.topic else ())
    except Exception as error:
        promise = str(error).partition(":")[0] if isinstance(error, Violation) else repr(error)
        if not broken[promise]:
            print(f"scripts/simulate --seed {seed}\n  {error!r:.1500}", flush=True)
        broken[promise].append(seed)
    if time.monotonic() >= deadline:
        break
print(f"Seeds {options.first} to {seed}: {tasks:,} tasks and records in the runs that passed.")
for promise, seeds in broken.items():
    print(f"{promise}: {len(seeds)} runs, such as {seeds[:6]}")
raise SystemExit(bool(broken))
