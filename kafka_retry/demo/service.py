"""A shop whose payment gateway is unreliable. Each order fails in its own way."""

import os
from decimal import Decimal

from kafka_retry import GiveUp, KafkaRecord, Provided, RetryApp, current_attempt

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


@app.consume("apply-order", topic="orders", on=ConnectionError, rule="2s")
def apply_order(change: str, record: KafkaRecord = Provided()) -> None:
    attempt = current_attempt()
    assert attempt
    fails = (record.key, change, attempt.number) == (b"2001", "created", 1)
    fate = "failed, so its key waits" if fails else "is applied"
    print(f"order {attempt.key}: {change} {fate}\n", end="", flush=True)
    if fails:
        raise ConnectionError("the warehouse timed out")
