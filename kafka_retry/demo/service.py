"""A shop whose payment gateway is unreliable. Each order fails in its own way."""

import os
from decimal import Decimal

from kafka_retry import GiveUp, RetryApp, current_attempt

app = RetryApp("shop")

_FAILURES = {1001: 0, 1002: 1, 1003: 3}  # before the gateway answers
_STOLEN_CARD = 1005


@app.retry("charge", on=ConnectionError, rule="1s,2s,5s", key="order_id")
def charge(order_id: int, amount: Decimal) -> str:
    attempt = current_attempt()
    assert attempt
    if order_id == _STOLEN_CARD and attempt.is_retry:
        raise GiveUp("the card is reported stolen")
    repaired = os.path.exists(os.environ.get("DEMO_REPAIRED", ""))
    if attempt.number <= _FAILURES.get(order_id, 99) and not repaired:
        raise ConnectionError("the gateway timed out")
    return f"charged {amount}"
