"""The app under fault: what its tasks do follows from their numbers alone.

Release 0.1.0 runs it too, without what that release lacks.
"""

import os
import threading

from pydantic import SecretStr

from kafka_retry import RetryApp, current_attempt
from tests.faults.order import run_record
from tests.faults.work import DELAYS, failures_of
from tests.support.ledger import note_run, set_clock_from_environment

set_clock_from_environment()
if broken := os.environ.get("SABOTAGE"):
    from tests.faults import sabotage

    getattr(sabotage, broken)()
app = RetryApp(rule=",".join(f"{delay}s" for delay in DELAYS))


def work(item):
    if note_run(item) <= failures_of(item):
        raise ConnectionError("down")


@app.retry("plain", key="item")
def plain(item: int) -> None:
    work(item)


@app.retry("async", key="item")
async def asynchronous(item: int) -> None:
    work(item)


@app.retry("ahead", key="item", write_ahead=True, timeout="10s")
def ahead(item: int) -> None:
    work(item)


@app.retry("unique", key="item", unique=True)
def unique(item: int) -> None:
    work(item)


@app.retry("late", key="item", late_result=True)
def late(item: int) -> None:
    failed = note_run(item) <= failures_of(item)
    app.resolve(current_attempt().token, "down" if failed else None)


@app.retry("secret", key="card", on=ConnectionError, deadline="1h", dropped=["cvv"])
def secret(item: int, card: SecretStr) -> None:
    assert card.get_secret_value() == f"card-{item}"
    work(item)


@app.retry("lanes", key="item", lane="host", concurrency=4, rate="2000/s", aliases=["old-lanes"])
def lanes(item: int, host: str) -> None:
    work(item)


@app.retry("breaker", key="item", lane="item", breaker=True)
async def breaker(item: int) -> None:
    """A lane for each task, whose few failures never open its breaker."""
    work(item)


def _again(item: int) -> bool:
    return note_run(item) <= failures_of(item)


@app.retry("result", key="item", retry_if=bool, retry_with=_again)
def result(item: int) -> bool:
    return _again(item)


@app.retry("hung", timeout="1d")
def hung(padding: str) -> None:
    threading.Event().wait()


if hasattr(app, "consume"):

    @app.consume("ordered", topic=f"{app.settings.namespace}-orders")
    def ordered(item: int) -> None:
        run_record(item, current_attempt().number)
