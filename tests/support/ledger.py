"""What handlers really ran, and when, in a file that the product knows nothing of."""

import os
import time
from bisect import bisect
from collections import defaultdict
from functools import cache
from sys import intern
from typing import NamedTuple

from kafka_retry import current_attempt
from tests.support.notes import END, whole_notes, write_notes


class Run(NamedTuple):
    item: int
    number: int
    at: float  # by the process's own clock, which a fault may have set wrong
    real_at: float
    pid: int
    task_id: str
    handler: str
    partition: int  # of the record that it ran from; -1 in a caller
    strayed: bool  # from another partition, as a caller's record does when it is first moved


def set_clock_from_environment():
    """Makes this process's clock wrong by CLOCK_ERROR seconds."""
    if error := float(os.environ.get("CLOCK_ERROR", 0)):
        time.time = lambda: time.time_ns() / 1e9 + error


@cache
def _file():
    return os.open(os.environ["LEDGER"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note_run(item):
    """Called by a handler as it starts."""
    attempt = current_attempt()
    times = f"{time.time()} {time.time_ns() / 1e9}"
    job = getattr(attempt, "_job", None)
    was_moved = "first_appended_at" in getattr(job, "headers", ())
    strayed = was_moved and job.event["actor"] == "caller"
    what = f"{attempt.task_id} {attempt.handler} {job.partition.number if job else -1} {strayed:d}"
    write_notes(_file(), f"{item} {attempt.number} {times} {os.getpid()} {what}")
    return attempt.number


class Ledger:
    def __init__(self, path):
        self.path = path
        self._runs = defaultdict(list)
        self._in_order = []
        self._read = 0
        path.touch()

    @property
    def runs(self):
        """Each item's runs, in order."""
        with self.path.open("rb") as file:
            file.seek(self._read)
            text = file.read()
        text = text[: text.rfind(END) + 1]
        self._read += len(text)
        for note in whole_notes(text):
            item, number, at, real_at, pid, task_id, handler, partition, strayed = note
            when, names = (float(at), float(real_at)), (intern(task_id), intern(handler))
            run = Run(
                int(item), int(number), *when, int(pid), *names, int(partition), strayed == "1"
            )
            self._runs[run.item].append(run)
            self._in_order.append(run)
        return self._runs

    def since(self, time):
        runs = self._in_order if self.runs else []
        return runs[bisect(runs, time, key=lambda run: run.real_at) :]

    def count(self):
        return sum(map(len, self.runs.values()))

    def numbers(self, item):
        return [run.number for run in self.runs.get(item, ())]
