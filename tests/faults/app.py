"""The app under fault: what its tasks do follows from their numbers alone."""

import os
import threading

from kafka_retry import RetryApp, current_attempt
from tests.faults.order import run_record
from tests.faults.sabotage import sabotage
from tests.faults.work import DELAYS, failures_of
from tests.support.ledger import note_run, set_clock_from_environment

set_clock_from_environment()
sabotage(os.environ.get("SABOTAGE"))
app = RetryApp(rule=",".join(f"{delay}s" for delay in DELAYS))


@app.retry("plain", key="item")
def plain(item: int) -> None:
    if note_run(item) <= failures_of(item):
        raise ConnectionError("down")


@app.retry("async", key="item")
async def asynchronous(item: int) -> None:
    if note_run(item) <= failures_of(item):
        raise ConnectionError("down")


@app.retry("ahead", key="item", write_ahead=True, timeout="20s")
def ahead(item: int) -> None:
    if note_run(item) <= failures_of(item):
        raise ConnectionError("down")


@app.retry("unique", key="item", unique=True)
def unique(item: int) -> None:
    if note_run(item) <= failures_of(item):
        raise ConnectionError("down")


@app.retry("late", key="item", late_result=True)
def late(item: int) -> None:
    failed = note_run(item) <= failures_of(item)
    app.resolve(current_attempt().token, "down" if failed else None)


@app.retry("hung", timeout="1d")
def hung(padding: str) -> None:
    threading.Event().wait()


@app.consume("ordered", topic=f"{app.settings.namespace}-orders")
def ordered(item: int) -> None:
    run_record(item, current_attempt().number)
