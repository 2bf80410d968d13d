"""Processes that take turns on a simulated clock, so that a seed decides everything."""

from heapq import heappop, heappush
from itertools import count

from greenlet import GreenletExit, getcurrent, greenlet

from kafka_retry.core.clock import Clock

START = 1_800_000_000.0


class Process(greenlet):
    def __init__(self, function, parent, host):
        super().__init__(function, parent)
        self.host = host  # which takes the process with it if it dies
        self.turn = 0  # only the latest wake-up that was asked for counts


class Scheduler:
    def __init__(self):
        self.now = START
        self.clock = Clock(lambda: self.now, self.sleep, None)
        self._main = getcurrent()
        self._wakeups, self._order, self._processes = [], count(), []
        self._over = False

    def spawn(self, function, *arguments, host=None):
        process = Process(lambda: function(*arguments), self._main, host)
        self._processes.append(process)
        self.wake(process, 0)
        return process

    def wake(self, process, after):
        """Also ends a sleep early."""
        heappush(self._wakeups, (self.now + after, next(self._order), process, process.turn))

    def sleep(self, seconds):
        if self._over:
            raise GreenletExit
        self.wake(getcurrent(), max(seconds, 0))
        self._main.switch()

    def wait_while(self, condition, every=0.25):
        while condition():
            self.sleep(every)

    def run_until(self, time):
        while self._wakeups and self._wakeups[0][0] <= time:
            self.now, _, process, turn = heappop(self._wakeups)
            if (thaws_at := getattr(process.host, "thaws_at", 0)) > self.now:
                heappush(self._wakeups, (thaws_at, next(self._order), process, turn))
            elif turn == process.turn and not process.dead and getattr(process.host, "alive", True):
                process.turn += 1
                process.switch()
        self.now = time

    def close(self):
        self._over = True
        for process in self._processes:
            process.throw()
