"""`kafka-retry check`: could this code run what is stored?"""

from pydantic import SecretStr

from kafka_retry import GiveUp
from kafka_retry.keyring import new_key

NEW_CODE = """
import os
from pydantic import SecretStr
from kafka_retry import RetryApp

app = RetryApp()
options = {}
if os.path.exists("mended"):
    options["upgrade"] = lambda old: {"order_id": old["order"], "card": old["token"]}
    options["aliases"] = ["old-name"]

@app.retry("pay", concurrency=1, **options)
def pay(order_id: int, card: SecretStr):
    print("paid", order_id, card.get_secret_value()[::-1])
"""


def test_check_counts_what_new_code_could_not_run_until_it_upgrades_it(live):
    live.given |= {"tiers": "1s,1h", "partitions": 1, "encryption_keys": new_key()}
    (live.folder / "new.py").write_text(NEW_CODE)
    assert "no topics yet" in live.cli("check", "new:app").stderr

    def pay(order: int, token: SecretStr):
        raise GiveUp

    old = live.app.retry("pay", suppress=True)(pay)
    waiting = [old.options(delay="2h").submit(n, SecretStr("hunter2")) for n in (1, 2)]
    old(3, SecretStr("hunter2"))
    live.app.retry("old-name", suppress=True)(pay)(4, SecretStr("hunter2"))
    unfit, unknown = found = live.json("check", "new:app", status=1)
    assert (unfit["waiting"], unfit["dead"], unknown["dead"]) == (2, 1, 1)
    assert unfit["example"] in waiting and "order_id" in unfit["reason"]
    assert unknown["reason"] == "no handler has this name" and "hunter2" not in str(found)

    live.cli("worker", "new:app", "--once")
    warning = live.cli("dlt", "replay", "--dry-run").stderr
    assert "1 would only be held: no worker declares old-name" in warning
    (live.folder / "mended").touch()
    assert "Of 4 tasks, this code could not run 0" in live.cli("check", "new:app").stdout
    live.cli("dlt", "replay", "--yes")
    printed = live.cli("worker", "new:app", "--once").stdout
    assert "paid 3 2retnuh" in printed and "paid 4 2retnuh" in printed
