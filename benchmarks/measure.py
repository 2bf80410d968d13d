"""The measurements that workloads are made of."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import psutil

from tests.support.waiting import until


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def rate(action, threads=1, duration=2.0):
    """Calls of `action(n)` a second."""
    action(0)
    numbers, end = count(), time.perf_counter() + duration

    def repeat(_):
        while time.perf_counter() < end:
            action(next(numbers))

    with ThreadPoolExecutor(threads) as pool:
        took = seconds(lambda: list(pool.map(repeat, range(threads))))
    return next(numbers) / took


def drain(contender, timeout=300):
    """Wait for every task's last attempt."""
    load, stamps, item = contender.load, contender.stamps, 0

    def done():
        nonlocal item
        while item < load.tasks and stamps.attempts(item) > load.failures * load.fails(item):
            item += 1
        return item == load.tasks

    until(done, timeout, lambda: [p.log[-2000:] for p in contender.live.processes])


def throughput(contender, processes=None, then=None):
    """Attempts a second through a full backlog, from the first start to the last end."""
    load = contender.load
    contender.bulk(range(load.tasks))
    contender.start(*[processes] if processes else [])
    drain(contender)
    last = then() if then else max(contender.stamps.starts(load.failures)) + load.sleep
    return load.tasks * (load.failures + 1) / (last - min(contender.stamps.starts(0)))


def storm_with_others(contender, per_second=20):
    """Its attempts a second, and how late the other handlers' tasks start meanwhile."""
    load, stamps, sent, over = contender.load, contender.stamps, [], threading.Event()

    def send():
        until(lambda: any(stamps.first_start(item) for item in range(0, load.tasks, 50)), 600)
        over.wait(3)  # for the last worker to join the group
        began = time.time()
        while not over.wait(max(began + len(sent) / (per_second * load.others) - time.time(), 0)):
            sent.append(time.time())
            contender.submit_other(len(sent) % load.others, load.tasks + len(sent))

    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        try:
            figures = {"attempts/s": throughput(contender)}
        finally:
            over.set()
        sending.result()
    until(lambda: all(stamps.attempts(load.tasks + n + 1) for n in range(len(sent))))
    late = sorted(1000 * (stamps.first_start(load.tasks + n) - at) for n, at in enumerate(sent, 1))
    return figures | {"others' p50 ms": late[len(late) // 2], "p99 ms": late[len(late) * 99 // 100]}


def sustained(contender, duration=10):
    """Attempts a second for a while, through a backlog that is never finished."""
    load, stamps = contender.load, contender.stamps
    contender.bulk(range(load.tasks))
    contender.start()
    until(lambda: any(stamps.starts(load.failures)))
    began = time.time()
    time.sleep(duration)
    starts = (start for number in range(load.failures + 1) for start in stamps.starts(number))
    return sum(began <= start < began + duration for start in starts) / duration


def warm_up(contender):
    workers = contender.start()
    contender.submit(contender.load.tasks)
    until(lambda: contender.stamps.attempts(contender.load.tasks))
    time.sleep(3)  # for the last worker to join the group
    return workers


def lateness(contender, per_second, wait=True):
    """Milliseconds late of each task's retry, with tasks arriving at an even pace."""
    load, sent, began = contender.load, 0, time.time()
    while sent < load.tasks:
        time.sleep(0.005)
        due = min(int((time.time() - began) * per_second), load.tasks)
        if due > sent:
            contender.bulk(range(sent, due))
        sent = due
    end = time.time()
    drain(contender) if wait else time.sleep(3)
    starts = zip(contender.stamps.starts(0), contender.stamps.starts(1), strict=True)
    dues = [(first + load.delay_of(item), retry) for item, (first, retry) in enumerate(starts)]
    assert all(contender.stamps.starts(0)), "the workers fell behind on first attempts"
    late = sorted(1000 * ((retry or end + 3) - due) for due, retry in dues if wait or due < end)
    return {
        "p50 ms": late[len(late) // 2],
        "p99 ms": late[len(late) * 99 // 100],
        "early": sum(value < 0 for value in late),
    }


def cpu_percent(processes, duration):
    """Of one core, for the busiest of these."""
    watched = [psutil.Process(process.pid) for process in processes]
    for process in watched:
        process.cpu_percent()
    time.sleep(duration)
    return max(process.cpu_percent() for process in watched)
