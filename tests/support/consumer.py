"""An app that consumes the topic `NAMESPACE-orders`, with the options in the variable OPTIONS."""

import json
import os
import time

from kafka_retry import RetryApp
from tests.support.ledger import note_run

app = RetryApp()
options = {"topic": f"{app.settings.namespace}-orders"} | json.loads(
    os.environ.get("OPTIONS", "{}")
)


@app.consume(options.pop("name", "apply"), **options)
def apply(order: dict) -> None:
    note_run(order["item"])
    while "until" in order and not os.path.exists(order["until"]):
        time.sleep(0.02)
    if "kills" in order:
        os._exit(1)
    if "needs" in order and not os.path.exists(order["needs"]):
        raise ConnectionError("down")
