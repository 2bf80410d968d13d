"""`upgrade=` converts the arguments of tasks that older code stored."""

from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr


class Card(BaseModel):
    number: SecretStr


def test_only_what_does_not_fit_is_upgraded_and_it_may_become_real_values(app, harness):
    def upgrade(old):
        amount = Decimal(old["cents"]) / 100
        return {"amount": amount, "card": Card(number=old["pan"]), "day": date(2027, 1, 1)}

    @app.retry("pay", upgrade=upgrade)
    def pay(amount: Decimal, card: Card, day: date):
        ran.append((amount, card.number.get_secret_value(), day.year))

    ran = []
    app.send("pay", {"cents": 990, "pan": SecretStr("4111")})
    pay.submit(Decimal(1), Card(number="4222"), date(2028, 1, 1))
    harness.advance()
    assert sorted(ran) == [(1, "4222", 2028), (Decimal("9.9"), "4111", 2027)]
    assert "4111" not in str(harness.tasks)


@pytest.mark.parametrize("upgrade", [lambda old: int(old["pan"]), lambda old: None, dict])
def test_a_task_that_it_cannot_convert_is_kept_and_shows_no_secret(app, harness, upgrade, caplog):
    app.retry("pay", upgrade=upgrade)(lambda amount: None)
    task_id = app.send("pay", {"pan": SecretStr("hunter2")})
    harness.advance("2h")
    assert (task := harness.task(task_id)).status == "dead" and "do not fit" in task.reason
    assert "hunter2" not in f"{task}{caplog.text}"
