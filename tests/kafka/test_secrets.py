"""On real Kafka and databases: no secret is left anywhere, and what is removed goes."""

import base64
import json
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from urllib.request import Request, urlopen

import pytest
from sqlalchemy import inspect

from kafka_retry import GiveUp
from kafka_retry.core.filters import Filter
from kafka_retry.keyring import new_key
from kafka_retry.operate import dead_letters
from kafka_retry.operate.erase import erase
from tests.support.waiting import until

MARKER, BORN = "4929173550287465", "1984-03-09"
CALLER = """
import asyncio, os
from contextlib import suppress
from datetime import date
from tests.support.payments import *

marker = os.environ["MARKER"]
secret, card = SecretStr(marker), Card(number=marker, holder="Ada Holder")
arguments = card, SecretBytes(marker.encode()), {marker: 1}, date(1984, 3, 9)
for call in (
    lambda: pay(*arguments),
    lambda: asyncio.run(ahead(secret)),
    lambda: local(secret),
    lambda: outer("ada"),
):
    with suppress(ConnectionError):
        call()
late.submit(secret)
app.send("local", {"token": secret}, key=marker, delay="1h")
app.cancel("pay", SecretStr(marker + "0"))
app.cancel("pay", marker + "1")
headers = [("authorization", marker.encode())]
app.hand_over("handed", KafkaRecord("theirs", 0, 0, b"k", headers, b"no secret"), "down")
with app._runtime.sender.fallback.engine().begin() as connection:
    local.options(within=connection).submit(secret)
"""


def spellings(text):
    """As it is, in base64 at each alignment, and as a digest that could be reversed."""
    data = text.encode()
    shifted = (base64.b64encode(b"." * n + data)[4:-4] for n in range(3))
    return [data, data.hex().encode(), *shifted, sha256(data).hexdigest().encode()]


def tables_of(live, engine=None):
    with (engine or live.database).connect() as connection:
        names = inspect(connection).get_table_names()
        rows = {name: connection.exec_driver_sql(f"SELECT * FROM {name}").all() for name in names}
    return {name: repr([tuple(row) for row in its]).encode() for name, its in rows.items()}


def topics_of(live):
    ours = filter(live.topics.has, live.admin.list_topics().topics)
    records = {name: live.records(name) for name in ours}
    return {
        name: b" ".join(b"%a %b %b" % (r.headers(), r.key() or b"", r.value() or b"") for r in its)
        for name, its in records.items()
    }


@pytest.mark.timeout(300)
def test_a_marker_in_every_kind_of_secret_is_found_nowhere(live):
    live.given |= {"encryption_keys": live.cli("keys", "new").stdout.strip(), "rule": "0s"}
    live.given |= {"trim": False, "tiers": "1s,1h", "partitions": 1}
    live.given["outbox_url"] = live.given["database_url"]
    cards, env, places = live.make_topic("cards"), {"MARKER": MARKER}, {}
    live.produce(cards, *[json.dumps({"number": MARKER})] * 2, key=b"k", headers={"a": MARKER})
    live.produce(cards, f"not JSON: {MARKER}", key=b"junk")
    assert live.spawn(sys.executable, "-c", CALLER, env=env).wait(60) == 0, live.processes[0].log
    places["the outbox"] = tables_of(live)["kafka_retry_outbox"]
    live.spawn(*live.command, "relay")
    worker = live.worker("--sink", app="tests.support.payments:app", env=env)
    url = live.spawn(*live.command, "serve", "--port=0").wait_for(r"serving at (\S+)")[1]
    task = {
        "handler": "local",
        "arguments": {"token": MARKER},
        "secrets": ["token"],
        "error": MARKER,
    }
    urlopen(
        Request(f"{url}/api/tasks", json.dumps(task).encode(), {"content-type": "application/json"})
    )
    until(lambda: live.statuses() == {"dead": 10, "waiting": 2}, explain=live.statuses)

    (pay,) = live.json("tasks", "list", "--key", MARKER, "--handler", "pay")
    assert pay["key"].startswith("hmac:") and "Ada Holder" in pay["arguments"]
    revealed = live.cli("dlt", "show", "--key", MARKER, "--reveal").stdout
    assert MARKER in revealed and "revealed task" in live.cli("config", "log").stdout
    for command in "dlt export", "dlt show --limit 20", "dlt summary", "status", "keys status":
        places[command] = live.cli(*command.split()).stdout.encode()
    ids = [task_id for (task_id,) in live.query("SELECT task_id FROM kafka_retry_tasks")]
    pages = "/", "/tasks", "/dead", "/topics", "/handlers", *(f"/tasks/{id}" for id in ids)
    for page in *pages, *(f"/api/tasks/{id}" for id in ids):
        places[page] = until(
            lambda at=page: b"Reading" not in (b := urlopen(url + at).read()) and b
        )
    places |= {f"{name}, with dead letters": rows for name, rows in tables_of(live).items()}

    line = next(filter(lambda line: '"pay"' in line, places["dlt export"].decode().splitlines()))
    (live.folder / "repair").write_text(line.replace("Ada Holder", "Ada King"))
    (live.folder / "mended").touch()
    live.cli("dlt", "replay", "--from-file", "repair", "--yes")
    live.cli("dlt", "discard", "--key", "junk", "--yes")
    live.cli("tasks", "run-now", "--handler", "local", "--key", MARKER)
    live.cli("dlt", "replay", "--yes", encryption_keys="")
    until(lambda: live.statuses() == {"succeeded": 11, "discarded": 1}, explain=live.statuses)
    assert live.query("SELECT count(*) FROM kafka_retry_attempts WHERE outcome = 'revealed'") == [
        (1,)
    ]
    live.cli("erase", "--key", MARKER, "--yes")

    places["metrics"] = urlopen(worker.wait_for(r"metrics are at (\S+)")[1]).read()
    worker.stop()
    assert "kafka_retry.attempt" in worker.log and "Report(" in worker.log
    places |= {
        f"the log of {process.args[-2:]}": process.log.encode() for process in live.processes
    }
    places |= tables_of(live) | topics_of(live)
    wanted = [*spellings(MARKER), BORN.encode()]
    found = ((name, data, data.find(each)) for name, data in places.items() for each in wanted)
    leaks = [f"{name}: {data[max(0, at - 130) : at + 30]}" for name, data, at in found if at >= 0]
    assert not leaks, "\n".join(leaks)
    assert all(b"Ada Holder" not in data for data in topics_of(live).values())


def test_rotation_and_commands_without_the_key(live):
    old, new = new_key(), new_key()
    live.given |= {"tiers": "1s", "partitions": 1, "rule": "0s"}
    live.new_app().send("flaky", {"item": 0})
    live.new_app(encryption_keys=old).send("flaky", {"item": 1, "failures": 2})
    worker = live.worker(encryption_keys=new)
    (held,) = until(lambda: live.json("status")[0]["held"])
    missing = live.json("keys", "status", encryption_keys=new, status=1)[1:]
    assert [key["key"] in held["reason"] for key in missing if key["role"] == "missing"] == [True]
    worker.stop()

    live.worker(encryption_keys=f"{new},{old}")
    until(lambda: live.writes(live.topics.dlt))
    assert live.ledger.numbers(0) == [1]
    keys = live.json("keys", "status", encryption_keys=f"{new},{old}")
    assert [(key["role"], key["dead_letters"]) for key in keys[:2]] == [
        ("encrypts", 1),
        ("decrypts", 0),
    ]

    assert "needs the key" in live.cli("dlt", "list", "--handler", "flaky").stdout
    for command in "dlt show --reveal", "dlt discard --error down --yes", "erase --text 1", "sink":
        assert "needs encryption_keys" in live.cli(*command.split(), status=2).stderr
    assert live.json("dlt", "replay", "--yes") == [{"replayed": 1}]
    until(lambda: live.ledger.numbers(1) == [1, 2, 3])


def test_what_is_replayed_or_discarded_leaves_the_disks_of_a_quiet_cluster(live):
    live.given |= {"tiers": "1s", "partitions": 1}
    app = live.new_app(forget_within="8s", producer={"compression.type": "none"})
    live.cli("topics", "create")
    assert (
        "stay on disk for over 8s"
        in live.cli("topics", "check", status=1, forget_within="8s").stdout
    )
    assert "stay on disk" in live.cli("doctor", forget_within="8s").stdout
    live.cli("topics", "apply", forget_within="8s")
    runs = []

    @app.retry("pay")
    def pay(card: str):
        runs.append(card)
        if len(runs) <= 2:
            raise GiveUp

    def on_disk():
        found = set()
        for path in live.kafka.nodes[0]._folder.glob(f"*/{live.namespace}*/*.log*"):
            with suppress(FileNotFoundError):
                found |= (
                    {path.parent.name.split(".")[-1]}
                    if MARKER.encode() in path.read_bytes()
                    else set()
                )
        return found - {"history-0"}

    with app.worker():
        pay.submit(MARKER)
        pay.submit(MARKER)
        until(lambda: len(live.dead()) == 2)
        assert "dlt-0" in on_disk()
        sum(dead_letters.replay(app.settings, Filter(limit=1)))
        sum(dead_letters.discard(app.settings, Filter()))
        until(lambda: len(runs) == 3 and not on_disk(), explain=on_disk)


@pytest.mark.parametrize(
    ("database_url", "by"),
    [("sqlite", "key"), ("postgresql", "text"), ("mariadb", "text")],
    indirect=["database_url"],
)
def test_an_erased_customer_stays_erased(live, database_url, by):
    live.given |= {"database_url": database_url, "tiers": "1s,1h", "partitions": 1}
    live.given |= {"rule": "0s", "encryption_keys": new_key()} if by == "text" else {"rule": "0s"}
    live.given["outbox_url"] = f"sqlite:///{live.folder}/outbox.db"
    app, ada = live.app, "ada@exämple.com"

    @app.retry("mail", key="to", unique=by == "key")
    def mail(to: str, fails: bool = False):
        if fails:
            raise ConnectionError(f"{to} bounced")

    sink = live.sink()
    with app.worker():
        for fails in False, True:
            for to in ada, f"n{ada}":
                mail.submit(to, fails)
            until(
                lambda n=2 + 2 * fails: (
                    sum(live.statuses().values()) == n and "waiting" not in live.statuses()
                )
            )
    for to in ada, f"n{ada}":
        mail.options(delay="1s").submit(to)
        with app._runtime.sender.fallback.engine().begin() as connection:
            mail.options(within=connection).submit(to)
    until(lambda: live.statuses().get("waiting") == 2)
    assert len(live.json("tasks", "list", "--text", ada.upper())) == 3

    found = erase(app.settings, **{by: ada}, dry_run=True)
    assert (found.tasks, found.open, found.dead_letters) == (4, 2, 1)
    assert timedelta(14) < found.gone_from_kafka_by - datetime.now(UTC) < timedelta(16)
    assert "would erase 4 tasks" in live.cli("erase", f"--{by}", ada, status=2).stderr
    assert "leaves Kafka by" in live.cli("erase", f"--{by}", ada, "--yes").stdout
    assert erase(app.settings, **{by: ada}, dry_run=True).tasks == 0
    assert live.json("config", "log")[0]["what"] == f"erased 4 tasks, by {by}"
    assert [letter["key"] for letter in live.dead()] == [f"n{ada}"]
    assert len(tables_of(live, app._runtime.sender.fallback.engine())["kafka_retry_outbox"]) > 2

    def only_the_other_is_left():
        until(lambda: sum(live.statuses().values()) == 3 and "waiting" not in live.statuses())
        for rows in *tables_of(live).values(), topics_of(live)[live.topics.control]:
            assert rows.count(b"ada@") == rows.count(b"nada@")

    with app.worker():
        only_the_other_is_left()
    sink.stop()
    group = app.settings.group("sinks")
    until(lambda: not live.admin.delete_consumer_groups([group])[group].exception())
    del live.database
    live.given["database_url"] = f"sqlite:///{live.folder}/new.db"
    live.sink()
    only_the_other_is_left()
