"""The code of 0.1.0 and today's, side by side on one namespace and one database."""

import sys

from tests.support.deployment import COMMAND, released_code
from tests.support.waiting import until

SERVICE = """
import enum, os
from kafka_retry import RetryApp, current_attempt

app = RetryApp()
Plan = enum.Enum("Plan", {"GOLD": "gold", "TIN": "tin"})

def note(name):
    with open("ran", "a") as file:
        print(name, os.getpid(), file=file)

@app.retry("renew", key="n", unique=True)
def renew(n: int):
    note(f"renew-{n}")

@app.retry("bill", key="plan")
def bill(plan: Plan):
    note(plan.value)

@app.retry("flaky", rule="0s,1s")
def flaky(n: int):
    if current_attempt().number < 3:
        raise ConnectionError
    note(f"flaky-{n}")
"""


def test_old_and_new_workers_share_the_work_the_keys_and_the_cancels(live, postgresql):
    old = {"PYTHONPATH": str(released_code("0.1.0", live.folder))}
    live.given["database_url"] = postgresql.new_database()
    (live.folder / "service.py").write_text(SERVICE)
    (ran := live.folder / "ran").touch()

    def call(code, env=()):
        process = live.spawn(sys.executable, "-c", f"from service import *\n{code}", env=env)
        assert process.wait() == 0, process.log

    def worker(*options, env=()):
        return live.spawn(*COMMAND, "worker", "service:app", *options, env=env).joined()

    first = worker("--sink", env=old)
    renew = "for n in range(20): renew.options(delay='{}').submit(n)"
    bill = "for plan in Plan: bill.options(delay='10s').submit(plan)"
    call(
        f"{renew.format('1h')}\n{bill}\napp.cancel('bill', Plan.GOLD)\napp.cancel('renew', 0)", old
    )
    until(lambda: len(live.query("SELECT 1 FROM kafka_retry_claims")) >= 19)
    live.cli("migrate")
    call("for n in range(200, 210): flaky.submit(n)", old)
    first.wait_for("history is delayed")  # an old sink waits, and skips nothing
    worker("--sink").wait_for("the database is ready")
    first.stop()
    again = worker(env=old)  # which must still accept the database
    for env in old, ():
        call(f"{renew.format('1h')}\nfor n in range(100): flaky.submit(n + {100 * bool(env)})", env)
    until(lambda: live.statuses().get("merged") == 39 and live.statuses().get("succeeded") == 211)
    live.cli("tasks", "run-now", "--handler", "renew", "--yes")
    until(lambda: live.statuses().get("succeeded") == 231)
    assert live.query("SELECT count(*) FROM kafka_retry_attempts WHERE number > 0") == [(651,)]
    names, pids = zip(*map(str.split, ran.read_text().splitlines()), strict=True)
    expected = {"tin", *(f"renew-{n}" for n in range(20)), *(f"flaky-{n}" for n in range(210))}
    assert sorted(names) == sorted(expected) and str(again.pid) in pids and len(set(pids)) > 1
