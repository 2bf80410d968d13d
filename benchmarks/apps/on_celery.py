import time

from celery import Celery

from benchmarks.models import Order
from benchmarks.real import connection_error
from benchmarks.stamps import Load, Stamps

load = Load.from_environment()
stamps = Stamps(load)
app = Celery(broker=load.redis)
app.conf.task_acks_late = True  # or a crash would lose tasks
app.conf.task_ignore_result = True


@app.task(name="work", bind=True, max_retries=5)
def work(self, item, payload):
    if stamps.must_fail(item):
        raise self.retry(countdown=load.delay_of(item))
    if load.sleep:
        time.sleep(load.sleep)


def real(self, fields):
    order = Order.model_validate(fields)
    if stamps.must_fail(order.id):
        raise self.retry(countdown=load.delay) from connection_error(order.id)


for number in range(1 + load.others):
    app.task(name=f"real{number}", bind=True, max_retries=5)(real)
