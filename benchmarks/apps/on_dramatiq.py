import time

import dramatiq
from dramatiq.brokers.redis import RedisBroker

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
