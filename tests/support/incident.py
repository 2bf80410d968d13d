"""An app whose tasks fail as they are told to, with names that are hard to lay out."""

import os

from kafka_retry import RetryApp
from tests.support.ledger import note_run

LONG_NAME = "deliver_the_webhook_to_a_customer_who_has_chosen_a_very_long_name_here"
app = RetryApp(os.environ.get("KAFKA_RETRY_NAMESPACE", "incident"))


@app.retry("charge", key="item", rule="none")
def charge(item: int, error: str = "down") -> None:
    note_run(item)
    raise ConnectionError(error)


@app.retry(LONG_NAME, lane="url", key="item", breaker=True, rule="1h")
def deliver(item: int, url: str, body: str = "") -> None:
    note_run(item)
    if "broken" in url:
        raise ConnectionError(f"{url} is down")
