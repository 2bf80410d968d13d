"""Runs seeded faults under load on a three-broker cluster, and checks every promise."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from random import Random

from tests.faults.faults import FAULTS
from tests.faults.promises import violations
from tests.faults.run import figures, run, schedule

parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", type=int, default=100)
parser.add_argument("--tasks", type=int, default=1_000_000, help="at least this many")
parser.add_argument(
    "--per-second", type=int, default=700, help="no more than the machine keeps up with"
)
parser.add_argument("--records", type=int, default=0, help="of the ordered topic, at least")
parser.add_argument("--records-per-second", type=int)
parser.add_argument("--only", nargs="+", choices=[f.__name__ for f in FAULTS], metavar="FAULT")
parser.add_argument("--kafka", dest="version", choices=["4.4.0", "3.9.1"], default="4.4.0")
parser.add_argument("--protocol", choices=["classic", "consumer"], default="classic")
options = vars(parser.parse_args())

folder = Path(tempfile.mkdtemp(prefix="kafka-retry-faults-"))
print(f"The ledger and the logs are in {folder}")
only = options.pop("only")
kinds = [fault for fault in FAULTS if not only or fault.__name__ in only]
seen = run(folder, schedule(Random(options["seed"]), kinds, options.pop("faults")), **options)
broken = violations(seen)
print(json.dumps(figures(seen) | {"broken promises": broken}, indent=2))
sys.exit(1 if broken else 0)
