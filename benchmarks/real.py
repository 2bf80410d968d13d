"""What the real app's handlers take and raise: an order, and a `requests` connection error."""

from decimal import Decimal
from functools import cache

import requests

from benchmarks.models import Line, Order
from kafka_retry.embedded.broker import free_port

_LINES = [Line(sku=f"SKU-{n:06}", quantity=n + 1, price=Decimal("19.90") + n) for n in range(5)]


def order_for(item):
    return Order(id=item, customer=f"customer-{item}@example.com", currency="EUR", lines=_LINES)


@cache
def _captured():
    """One real failure to connect, as its errors from the first cause on."""
    try:
        requests.post(f"http://127.0.0.1:{free_port()}/orders/ITEM/charge", proxies={"http": ""})
    except requests.ConnectionError as raised:
        chain = [raised]
    while cause := chain[0].__cause__ or chain[0].__context__:
        chain.insert(0, cause)
    return [(type(error), str(error), error.__traceback__) for error in chain]


def connection_error(item):
    """That failure again, for this order. Really connecting would cost more than any contender."""
    error = None
    for kind, message, frames in _captured():
        cause, error = error, kind.__new__(kind)
        error.args = (message.replace("ITEM", str(item)),)
        error.__cause__, error.__traceback__ = cause, frames
    return error
