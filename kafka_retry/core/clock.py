"""The time and the ways to wait, as one value that the testing helper can replace."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple


class Clock(NamedTuple):
    now: Callable[[], float]
    sleep: Callable[[float], None]
    sleep_async: Callable[[float], Awaitable[None]]


# These are looked up at each use, since gevent or a time-freezing test may patch them later.
REAL = Clock(lambda: time.time(), lambda seconds: time.sleep(seconds), asyncio.sleep)
