"""The time and the ways to wait, as one value that the testing helper can replace."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple


class Clock(NamedTuple):
    now: Callable[[], float]
    sleep: Callable[[float], None]
    sleep_async: Callable[[float], Awaitable[None]]


# `time.sleep` is looked up at each use, since gevent may patch it after this is imported.
REAL = Clock(time.time, lambda seconds: time.sleep(seconds), asyncio.sleep)
