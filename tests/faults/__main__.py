"""Runs seeded faults under load on a three-broker cluster, and checks every promise."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from random import Random

from tests.faults.faults import FAULTS, NEED_DISKS, upgrade
from tests.faults.promises import failures, judge
from tests.faults.run import figures, run, schedule

parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", type=int, default=100)
parser.add_argument("--tasks", type=int, default=1_000_000, help="at least this many")
parser.add_argument(
    "--per-second", type=int, default=180, help="at most a third of what the machine can run"
)
parser.add_argument("--records", type=int, default=0, help="of the ordered topic, at least")
parser.add_argument("--records-per-second", type=int)
parser.add_argument("--only", nargs="+", choices=[f.__name__ for f in FAULTS], metavar="FAULT")
parser.add_argument("--upgrade", action="store_true", help="from 0.1.0, as the first fault")
parser.add_argument("--kafka", dest="version", choices=["4.4.0", "3.9.1"], default="4.4.0")
parser.add_argument("--protocol", choices=["classic", "consumer"], default="classic")
options = vars(parser.parse_args())

folder = Path(tempfile.mkdtemp(prefix="kafka-retry-faults-"))
print(f"The ledger, the logs and the evidence are in {folder}")
only = options.pop("only")
kinds = [fault for fault in FAULTS if not only or fault.__name__ in only]
first = [upgrade] * options.pop("upgrade")
faults = first + schedule(Random(options["seed"]), kinds, options.pop("faults") - len(first))
if NEED_DISKS.intersection(faults) and os.geteuid():
    parser.error("only root can make disks to fill; name other faults with --only")
seen = run(folder, faults, **options)
seen.save(folder)
report = judge(seen)
print(json.dumps(figures(seen) | report, indent=2))
print(f"Failed: {', '.join(failed)}" if (failed := failures(report)) else "Every promise was kept.")
sys.exit(1 if failed else 0)
