from contextlib import chdir

import pytest
from mypy import api

from tests.support.deployment import ROOT

USAGE = """
from decimal import Decimal
from typing import assert_type
from kafka_retry import Provided, Report, RetryApp, Sensitive, transient

app = RetryApp("billing")

@app.retry("charge", on=OSError, rule="10s", key="order_id")
def charge(order_id: int, amount: Decimal) -> str: return ""

@app.retry("quiet", suppress=True)
def quiet(order_id: int) -> str: return ""

@app.retry("later", suppress=True)
async def later(order_id: int) -> str: return ""

class Service:
    @app.retry("method", on=[transient, KeyError], retry_if=lambda ok: not ok, local_rule="1s")
    def method(self, pin: Sensitive[int], amount: Decimal = Provided()) -> bool: return pin > 0

@app.consume("apply", topic=["orders"], on=OSError, on_death="continue")
def apply(amount: Decimal) -> int: return 1

@app.listen("death")
def alert(report: Report) -> None: ...

app.provide(Service, Service)
app.register_type(complex, encode=lambda c: [c.real, c.imag], decode=lambda pair: complex(*pair))

async def main() -> None:
    assert_type(charge(1, Decimal(1)), str)
    assert_type(quiet(1), str | None)
    assert_type(await later(1), str | None)
    assert_type(await later.options(delay="1s").asubmit(1), str)
    charge("one", Decimal(1))  # type: ignore[arg-type]
    assert_type(Service().method(1), bool)
    Service().method.submit("1")  # type: ignore[arg-type]
    RetryApp("billing", timeout=5)  # type: ignore[arg-type]
    app.listen("birth")  # type: ignore[arg-type]
    assert_type(apply(Decimal(1)), int)
    app.consume("keyed", topic="t", unique=True)  # type: ignore[call-arg]
    charge.submit(1)  # type: ignore[call-arg]
    app.retry("typo", rul="1s")  # type: ignore[call-overload]
    with charge.batch() as batch:
        batch.submit(1, 2)  # type: ignore[arg-type]
"""


def type_errors(*arguments):
    options = "--strict", "--follow-imports=silent", f"--cache-dir={ROOT}/.mypy_cache/usage"
    with chdir(ROOT):
        report, _, status = api.run([*options, *map(str, arguments)])
    return report if status else ""


@pytest.mark.slow
def test_callers_keep_their_type_hints(tmp_path):
    """Strict mode also fails on an `ignore` that is not needed, so each marks a caught mistake."""
    (tmp_path / "usage.py").write_text(USAGE)
    assert type_errors(tmp_path / "usage.py") == ""
