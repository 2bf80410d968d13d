"""Calls the example service for ever, so that a deployment has something to show."""

import time
from contextlib import suppress
from decimal import Decimal
from itertools import count

from kafka_retry import NotScheduled
from kafka_retry.cli.process import observe
from kafka_retry.demo.service import app, charge

if __name__ == "__main__":
    observe(app.settings, "info")
    for number in count():
        with suppress(ConnectionError, NotScheduled):
            # Mostly the orders that recover, and now and then one that dies.
            charge(1001 + number % (5 if number % 100 < 5 else 3), Decimal("9.90"))
        time.sleep(0.2)
