import time

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.models import Order
from benchmarks.real import connection_error
from benchmarks.stamps import Load, Stamps

load = Load.from_environment()
stamps = Stamps(load)
dramatiq.set_broker(RedisBroker(url=load.redis))


@dramatiq.actor(max_retries=5)
def work(item, payload):
    if stamps.must_fail(item):
        raise dramatiq.Retry(delay=round(load.delay_of(item) * 1000))
    if load.sleep:  # its async actors each hold a thread too, so this is its faster form
        time.sleep(load.sleep)


def real(fields):
    order = Order.model_validate(fields)
    if stamps.must_fail(order.id):
        raise dramatiq.Retry(delay=round(load.delay * 1000)) from connection_error(order.id)


# The other handlers have a queue of their own, so that the storm does not delay them.
orders = [
    dramatiq.actor(
        real, actor_name=f"real{n}", queue_name="others" if n else "storm", max_retries=5
    )
    for n in range((1 + load.others) * load.real)
]
