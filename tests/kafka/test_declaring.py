"""Each way to declare a retry, plain and `async`, in the testing helper and on real Kafka."""

import json
import re
import sys
import threading
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal

import pytest
from pydantic import BaseModel, ConfigDict, SecretStr

from kafka_retry import (
    ConfigError,
    NotScheduled,
    Provided,
    RetryAfter,
    Sensitive,
    current_attempt,
    task_of,
)
from tests.support.waiting import until


def test_retry_on_a_result(it):
    @it.retry(retry_if=lambda status: status >= 500, suppress=True)
    def deliver():
        return 503 if current_attempt().number < 3 else 200

    assert it.call(deliver) == 503
    assert it.story() == ["failed", "failed", "succeeded"]
    assert it.history()[0]["error_message"] == "the handler returned 503"


def test_the_retry_function_is_used_whenever_an_earlier_run_is_possible(it):
    ran = []

    def check_then_charge(order: str):
        ran.append(("check", order, current_attempt().number))
        if current_attempt().number < 3:
            raise OSError

    @it.retry(retry_with=it.kind(check_then_charge), local_rule="0s", suppress=True)
    def charge(order: str):
        ran.append(("charge", order, 1))
        if order == "called":
            raise OSError

    it.call(charge, "called")
    charge.submit("submitted")
    it.run()
    assert sorted(ran) == [
        ("charge", "called", 1),
        ("charge", "submitted", 1),
        ("check", "called", 2),
        ("check", "called", 3),
    ]


class Session:
    pass


def test_methods_and_dependencies_are_supplied_and_not_stored(it):
    log = []

    class Billing:
        def __init__(self, name):
            self.name, self.lock = name, threading.Lock()

        @it.retry(key="order", suppress=True)
        def charge(self, order: int, session: Session = Provided()):
            log.append((self.name, order, type(session)))
            if self.name == "caller's":
                raise OSError

    def session():
        log.append("open")
        try:
            yield Session()
        finally:
            log.append("close")

    async def async_session():
        with contextmanager(session)() as opened:
            yield opened

    it.app.provide(Billing, lambda: Billing("provided"))
    it.app.provide(Session, asynccontextmanager(async_session) if it.is_async else session)
    it.call(Billing("caller's").charge, 1)
    it.run()
    Billing("unused").charge.submit(2)
    it.run()
    runs = ("caller's", 1, Session), ("provided", 1, Session), ("provided", 2, Session)
    assert log == [entry for run in runs for entry in ("open", run, "close")]
    assert {event["arguments"] for event in it.history()} == {'{"order":1}', '{"order":2}'}


class Money:
    def __init__(self, amount, currency):
        self.amount, self.currency = Decimal(amount), currency

    def __str__(self):
        return f"{self.amount} {self.currency}"


@dataclass
class Line:
    price: Money


class Invoice(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    lines: list[Line]
    tip: Money | None = None


def test_users_own_types(it):
    seen = []
    it.app.register_type(Money, encode=str, decode=lambda text: Money(*text.split()))

    @it.retry(suppress=True)
    def bill(total: Money, invoice: Invoice):
        seen.append(f"{total}, {invoice.lines[0].price}")
        total.amount += 1
        if len(seen) == 1:
            raise OSError

    invoice = Invoice(lines=[Line(Money("2.50", "USD"))])
    it.call(bill, Money("9.90", "EUR"), invoice)
    it.app.send("h", {"total": Money("9.90", "EUR"), "invoice": invoice})
    it.run()
    assert seen == ["9.90 EUR, 2.50 USD"] * 3


@pytest.mark.parametrize(
    ("failures", "options", "in_caller", "story"),
    [
        (2, {}, 3, ["failed", "failed", "succeeded"]),
        (4, {}, 3, [*["failed"] * 4, "succeeded"]),
        (4, {"local_only": True}, 3, []),
    ],
)
def test_local_retries(it, failures, options, in_caller, story):
    seen = []

    @it.retry(local_rule="1ms,2ms", **options)
    def fetch(items: list[int]):
        seen.append(items.pop())
        if current_attempt().number <= failures:
            raise OSError
        return "done"

    if failures < 3:
        assert it.call(fetch, [7]) == "done"
    else:
        with pytest.raises(OSError) as caught:
            it.call(fetch, [7])
        assert bool(task_of(caught.value)) == bool(story)
    assert seen == [7] * in_caller
    assert it.story() == story


def test_a_deadline_ends_a_task_whatever_its_rule(it):
    @it.retry(rule="0s,2h", deadline="1h", suppress=True)
    def late():
        raise OSError

    it.call(late)
    assert it.story() == ["failed", "failed"]
    assert any("deadline" in event["reason"] for event in it.history())


def test_listeners_hear_everything_and_harm_nothing(it):
    heard, release = (
        {name: [] for name in ("attempt", "success", "death", "unretried")},
        threading.Event(),
    )
    for name, reports in heard.items():
        it.app.listen(name)(
            it.kind(lambda report, to=reports: to.append((report.key, report.number)))
        )
    it.app.listen("success")(lambda report: release.wait())
    it.app.listen("attempt", handler="h")(lambda report: 1 / 0)
    around = []

    @it.app.around(handler="h")
    def hook(attempt):
        around.append((attempt.key, attempt.number))
        yield

    @it.retry(on=OSError, rule="0s", key="fate", suppress=True)
    def function(fate: str):
        if fate == "bug":
            raise KeyError
        if fate == "dies" or not current_attempt().is_retry:
            raise OSError

    for fate in "lives", "dies", "bug":
        with suppress(KeyError):
            it.call(function, fate)
    it.run()
    expected = {
        "attempt": [("dies", 1), ("dies", 2), ("lives", 1), ("lives", 2)],
        "success": [("lives", 2)],
        "death": [("dies", 2)],
        "unretried": [("bug", 1)],
    }
    until(lambda: {name: sorted(reports) for name, reports in heard.items()} == expected)
    assert sorted(around) == [("dies", 2), ("lives", 2)]
    release.set()


class Card(BaseModel):
    holder: str
    number: Sensitive[int]
    cvc: SecretStr


def test_secrets_reach_the_handler_and_nothing_else(it, caplog):
    seen, reports = [], []
    it.app.listen("attempt")(reports.append)

    @it.retry(rule="0s", key="token", suppress=True)
    def pay(card: Card, token: Sensitive[str], pin: SecretStr | None = None):
        seen.append((card, token, pin))
        raise OSError(f"{card.number} {card.cvc.get_secret_value()!r} {token} for {card.holder}")

    card = Card(holder="A. Holder", number=4111222233334444, cvc="cvc-secret")
    it.call(pay, card, "token-secret", SecretStr("pin-secret"))
    it.app.send("h", {"card": card, "token": "token-secret", "pin": SecretStr("pin-secret")})
    it.run()
    assert seen == [(card, "token-secret", SecretStr("pin-secret"))] * 4
    shown = f"{it.history()} {reports} {caplog.text}"
    assert re.findall(".{0,200}(?:-secret|41112222)", shown) == [] and "A. Holder" in shown


def test_a_failed_result_inside_another_call_makes_one_task(app, harness):
    inner = app.retry("inner", retry_if=lambda ok: not ok)(lambda: False)
    assert app.retry("outer", retry_if=lambda ok: not ok)(lambda: inner())() is False
    assert [task.handler for task in harness.tasks] == ["outer"]


def test_a_long_retry_after_goes_to_kafka_instead_of_blocking_the_caller(app, harness):
    def limited():
        raise RetryAfter("1h")

    began = harness.now
    app.retry("h", local_rule="1s,1s", suppress=True)(limited)()
    assert (harness.now, harness.tasks[0].attempts) == (began, 1)


def test_a_task_found_after_its_deadline_is_not_run_and_a_replay_renews_it(app, harness):
    task_id = app.retry("h", deadline="1m")(lambda: None).submit()
    harness._sleep(61)  # no worker was running
    harness.advance()
    assert (harness.task(task_id).reason, harness.replay()) == ("its deadline has passed", 1)
    harness.advance()
    assert harness.task(task_id).outcomes == ["succeeded"]


def test_a_provider_that_fails_is_retried_whatever_on_says(app, harness):
    makers = iter([lambda: 1 / 0, Session])
    app.provide(Session, lambda: next(makers)())

    @app.retry("h", on=KeyError, rule="0s")
    def function(session: Session = Provided()): ...

    task_id = function.submit()
    harness.advance()
    assert harness.task(task_id).outcomes == ["failed", "succeeded"]


def test_a_worker_names_a_missing_provider(app):
    @app.retry("h")
    def function(session: Session = Provided()): ...

    with pytest.raises(ConfigError, match=r"'h': nothing provides 'session'.*provide\(Session"):
        app.run_due()


def test_an_unregistered_type_and_a_mismatched_retry_function_are_refused(app, harness):
    def bill(invoice: Invoice): ...

    with pytest.raises(ConfigError, match="register_type"):
        app.retry("h")(bill)
    with pytest.raises(NotScheduled, match="'total'"):
        app.send("h", {"total": Money(1, "EUR")})
    with pytest.raises(ConfigError, match="retry_with must take"):
        app.retry("h", retry_with=lambda other: 0)(lambda order: 0)


TRACED = """
import logging, os
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from pydantic import SecretStr
from kafka_retry import RetryApp, current_attempt

exporter = ConsoleSpanExporter(out=open("spans", "a"), formatter=lambda s: s.to_json(None) + "\\n")
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(exporter))
app = RetryApp()

def work(token: SecretStr):
    logging.getLogger("theirs").warning("working")
    raise OSError(token.get_secret_value())

async def work_async(token: SecretStr):
    work(token)

plain = app.retry("plain", rule="0s", suppress=True)(work)
asynchronous = app.retry("async", rule="0s")(work_async)

if __name__ == "__main__":
    with trace.get_tracer("theirs").start_as_current_span("request"):
        plain(SecretStr("hunter2"))
        asynchronous.submit(SecretStr("hunter2"))
"""


def test_attempts_are_spans_of_the_calls_trace_and_logs_name_the_task(live):
    live.given["encryption"] = "off"
    (live.folder / "traced.py").write_text(TRACED)
    assert live.spawn(sys.executable, "traced.py").wait() == 0
    worker = live.worker("--sink", app="traced:app", log_format="json")
    until(lambda: live.statuses() == {"dead": 2})
    worker.stop()

    exported = (live.folder / "spans").read_text()
    spans = [json.loads(line) for line in exported.splitlines()]
    attempts = sorted((s["name"], s["attributes"].get("kafka_retry.attempt")) for s in spans)
    assert attempts == [("async", 1), ("async", 2), ("plain", 1), ("plain", 2), ("request", None)]
    assert len({span["context"]["trace_id"] for span in spans}) == 1

    ids = [task["task_id"] for task in live.json("tasks", "list")]
    lines = [json.loads(line) for line in worker.log.splitlines()]
    assert {line["task_id"] for line in lines if line["logger"] == "theirs"} == set(ids)
    commands = ["dlt", "list"], ["dlt", "list", "--json"], ["tasks", "show", ids[0]]
    assert "hunter2" not in exported + worker.log + "".join(live.cli(*c).stdout for c in commands)


CRASHING = """
import os
from kafka_retry import RetryApp

app = RetryApp()
app.retry("h", retry_with=lambda item: print("checked", item))(
    lambda item: os._exit(1) if item == "crash" else print("charged", item)
)
"""


def test_a_submitted_task_delivered_again_after_a_crash_gets_the_retry_function(live):
    (live.folder / "crashing.py").write_text(CRASHING)
    quick = {"consumer__session_timeout_ms": 6000}
    live.app.send("h", {"item": "crash"})
    live.cli("worker", "crashing:app", "--once", status=1, **quick)
    assert "checked crash" in live.cli("worker", "crashing:app", "--once", **quick).stdout
    doubted_until = max(
        int(c.metadata.split("/")[2]) for c in live.commits(live.topics.inbox).values()
    )
    until(lambda: time.time() > doubted_until)
    live.app.send("h", {"item": "new"})
    assert "charged new" in live.cli("worker", "crashing:app", "--once").stdout
