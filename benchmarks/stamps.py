"""Every contender's handler notes its start times in one shared file, which costs it no I/O."""

import json
import mmap
import os
import time
from dataclasses import dataclass

PAYLOAD = "x" * 200
OTHERS_TASKS = 60_000
_SLOTS = 4  # for each task: three start times, and a count


@dataclass
class Load:
    """What the handlers of one run do. Worker processes read it from the environment."""

    tasks: int
    failures: int = 0
    one_in: int = 1  # tasks fails
    first_failing: int = 0  # if only this many do
    delay: float = 1  # between attempts; 0 gives each task its own, from 1 to 60 s
    sleep: float = 0
    handlers: int = 1  # which share the tasks
    others: int = 0  # more handlers, which get none of them
    real: bool = False  # orders and errors as in real.py
    threads: bool = False  # a handler that sleeps does so on a thread
    path: str = ""
    redis: str = ""
    topic: str = ""  # to consume

    @classmethod
    def from_environment(cls):
        return cls(**json.loads(os.environ["BENCHMARK_LOAD"]))

    def environment(self):
        return {"BENCHMARK_LOAD": json.dumps(vars(self))}

    def fails(self, item):
        return item < (self.first_failing or self.tasks) and not item % self.one_in

    def delay_of(self, item):
        return self.delay or 1 + item * 7919 % 59_000 / 1000


class Stamps:
    """Item number `tasks` is the warm-up, and later ones are the other handlers'. None fails."""

    def __init__(self, load):
        self._load = load
        with open(load.path, "a+b") as file:
            file.truncate(8 * _SLOTS * (load.tasks + 1 + OTHERS_TASKS))
            self._times = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    def must_fail(self, item):
        at = _SLOTS * item
        made = int(self._times[at + 3])
        if made < 3:
            self._times[at + made] = time.time()
        self._times[at + 3] = made + 1
        return made < self._load.failures and self._load.fails(item)

    def attempts(self, item):
        return int(self._times[_SLOTS * item + 3])

    def first_start(self, item):
        return self._times[_SLOTS * item]

    def starts(self, number):
        """When each task's attempt `number`, counted from 0, started; 0 if it has not."""
        return self._times[number : _SLOTS * self._load.tasks : _SLOTS].tolist()
