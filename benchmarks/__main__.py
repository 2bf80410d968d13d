"""Runs workloads on one broker, and prints the median of each figure."""

import argparse
import sys
from collections import defaultdict
from statistics import median

from benchmarks import backlogs, crashes, topics, wide, workloads
from kafka_retry.embedded import EmbeddedKafka

KNOWN = {
    workload.__name__: workload
    for part in (workloads, backlogs, wide, topics, crashes)
    for workload in part.WORKLOADS
}


def show(figures):
    return ", ".join(f"{v:,.{0 if v >= 100 else 2}f} {unit}" for unit, v in figures.items())


def run(name, runs, kafka):
    samples = defaultdict(lambda: defaultdict(list))
    for _ in range(runs):
        for contender, figures in KNOWN[name](kafka):
            print(f"  {name}: {contender}: {show(figures)}", file=sys.stderr)
            for unit, value in figures.items():
                samples[contender][unit].append(value)
    return {
        contender: {unit: median(values) for unit, values in figures.items()}
        for contender, figures in samples.items()
    }


def main():
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD[:RUNS]", help=", ".join(KNOWN))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--chart", metavar="SVG", help="needs storm_real and slow_io")
    options = parser.parse_args()
    chosen = dict(name.partition(":")[::2] for name in options.names or KNOWN)
    if unknown := chosen.keys() - KNOWN.keys():
        parser.error(f"no workload is named {min(unknown)}")
    results = {}
    # Deleted topics' files go at once, or a full run would fill the disk.
    with EmbeddedKafka(properties={"log.segment.delete.delay.ms": 0}) as kafka:
        for name, runs in chosen.items():
            results[name] = run(name, int(runs or options.runs), kafka)
            for contender, figures in results[name].items():
                print(f"| {name} | {contender} | {show(figures)} |", flush=True)
    if options.chart:
        from benchmarks.chart import draw

        draw(results, options.chart)


main()
