import asyncio
import time
from datetime import timedelta

from benchmarks.models import Order
from benchmarks.real import connection_error
from benchmarks.stamps import Load, Stamps
from kafka_retry import RetryAfter, RetryApp, transient

load = Load.from_environment()
stamps = Stamps(load)
app = RetryApp()


def plain(item: int, payload: str) -> None:
    if stamps.must_fail(item):
        if load.delay:
            raise ConnectionError("down")
        raise RetryAfter(timedelta(seconds=load.delay_of(item)))


def real(order: Order) -> None:
    if stamps.must_fail(order.id):
        raise connection_error(order.id)


def sleeps(item: int, payload: str) -> None:
    stamps.must_fail(item)
    time.sleep(load.sleep)


async def awaits(item: int, payload: str) -> None:
    stamps.must_fail(item)
    await asyncio.sleep(load.sleep)


for number in range(load.handlers + load.others):
    name, rule = f"work-{number}", ",".join([f"{load.delay}s"] * 5)
    if load.real:
        app.retry(name, on=transient, rule=rule, key="order.id")(real)
    else:
        slow = sleeps if load.threads else awaits
        app.retry(name, rule=rule, key="item")(slow if load.sleep else plain)
