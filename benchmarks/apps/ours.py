import asyncio
from datetime import timedelta

from benchmarks.stamps import Load, Stamps
from kafka_retry import RetryAfter, RetryApp

load = Load.from_environment()
stamps = Stamps(load)
app = RetryApp()


def plain(item: int, payload: str) -> None:
    if stamps.must_fail(item):
        if load.delay:
            raise ConnectionError("down")
        raise RetryAfter(timedelta(seconds=load.delay_of(item)))


async def slow(item: int, payload: str) -> None:
    stamps.must_fail(item)
    await asyncio.sleep(load.sleep)


for number in range(load.handlers):
    rule = ",".join([f"{load.delay}s"] * 5)
    app.retry(f"work-{number}", rule=rule, key="item")(slow if load.sleep else plain)
