"""The app that tests run in worker processes. Its settings come from the environment."""

import asyncio
import ctypes
import os
import signal
import threading
import time

from kafka_retry import RetryApp
from tests.support.ledger import note_run, set_clock_from_environment

set_clock_from_environment()
app = RetryApp()


@app.retry("flaky", on=ConnectionError, key="item")
def flaky(item: int, failures: int = 0, padding: str = "") -> None:
    if note_run(item) <= failures:
        raise ConnectionError("down")


@app.retry("flaky-async", on=ConnectionError, key="item")
async def flaky_async(item: int, failures: int = 0, seconds: float = 0) -> None:
    number = note_run(item)
    await asyncio.sleep(seconds)
    if number <= failures:
        raise ConnectionError("down")


@app.retry("slow", key="item")
def slow(item: int, seconds: float) -> None:
    note_run(item)
    time.sleep(seconds)


@app.retry("gated", key="item")
def gated(item: int, gate: str) -> None:
    """Runs until a file appears."""
    note_run(item)
    while not os.path.exists(gate):
        time.sleep(0.02)


@app.retry("ahead", write_ahead=True, timeout="6s")
def ahead(item: int, seconds: float) -> None:
    if note_run(item) == 1:
        time.sleep(seconds)


@app.retry("spin")
def spin() -> None:
    while True:
        pass


@app.retry("poison", key="item")
def poison(item: int, how: str) -> None:
    note_run(item)
    if how == "segfault":
        ctypes.string_at(0)
    if how == "out of memory":  # as the kernel ends such a process
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(1)


@app.retry("hung")
def hung(padding: str = "") -> None:
    threading.Event().wait()
