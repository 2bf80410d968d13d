"""An ordered topic under fault: what its records do, and the checker of their order."""

import os
import time
from collections import Counter, defaultdict
from functools import cache
from math import inf
from zlib import crc32

from tests.faults.work import EXCUSED, KEPT
from tests.support.notes import whole_notes, write_notes

KEYS = 10_000
_SLOW = 2.5  # longer than a rebalance waits
_THREADS = 16
_AT_THE_THAW = 2.0


def key_of(item):
    """Every tenth record is for one of a few busy keys, so that some always wait behind others."""
    chance = crc32(item.to_bytes(8))
    return chance // 10 % (KEYS if chance % 10 else 50)


def failures_of(item):
    return 1 + item // 100 % 2 if item % 100 == 7 else 0


def is_slow(item):
    return item % 2000 == 13


@cache
def _file():
    return os.open(f"{os.environ['LEDGER']}-records", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def run_record(item, number):
    """It notes its start, and if it is slow its end too, as attempt 0."""
    write_notes(_file(), f"{item} {number} {time.time_ns() / 1e9} {os.getpid()}")
    if is_slow(item):
        time.sleep(_SLOW)
        write_notes(_file(), f"{item} 0 {time.time_ns() / 1e9} {os.getpid()}")
    elif number <= failures_of(item):
        raise ConnectionError("down")


def read_notes(ledger_path):
    with open(f"{ledger_path}-records", "a+b") as file:
        file.seek(0)
        notes = whole_notes(file.read())
        return [(int(item), int(number), float(at), int(pid)) for item, number, at, pid in notes]


def finishes(item, number):
    return number == 0 if is_slow(item) else number > failures_of(item)


def in_order(seen):
    """No record is lost, starts before those ahead of it have finished, or runs again alone."""
    ahead, last_of_key = {}, {}
    for item in range(seen.records):
        ahead[item], last_of_key[key_of(item)] = last_of_key.get(key_of(item)), item
    finished, last_start, running = set(), {}, defaultdict(dict)
    excused = Counter()
    for turn, (item, number, at, pid) in enumerate(seen.record_notes):
        slow_ones = running[key_of(item)]
        # A frozen process goes on with what each of its threads had begun, and with nothing more.
        thaw = next((t for t in seen.thaws.get(pid, ()) if 0 <= at - t < _AT_THE_THAW), None)
        if number and thaw and excused[thaw] < _THREADS:
            excused[thaw] += 1
            last_start.pop(item, None)
            yield EXCUSED
        elif number:
            if ahead[item] is not None and ahead[item] not in finished:
                yield f"record {item} started before {ahead[item]} had finished"
            else:
                yield KEPT
            for (other, its_pid), since in slow_ones.items():
                if not seen.was_struck(its_pid, since, at):
                    yield f"record {item} started while {other} was running"
            last_start[item] = turn
            if is_slow(item):
                slow_ones[item, pid] = at
        else:
            slow_ones.pop((item, pid), None)
        if finishes(item, number):
            finished.add(item)
    for item, before in ahead.items():
        if item not in finished:
            yield f"record {item} never finished"
        elif last_start.get(before, -1) > last_start.get(item, inf):
            yield f"record {before} ran again after {item}, which did not"
    if seen.topic_size != seen.records:
        yield f"the topic has {seen.topic_size} records, and {seen.records} were written to it"
