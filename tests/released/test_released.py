"""What each release stored still opens whole. `scripts/keep-release` adds a release."""

import io
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import fastavro
import pytest
from pydantic import SecretStr

from kafka_retry import RetryApp
from kafka_retry.core.filters import Filter
from kafka_retry.core.offsets import Commit
from kafka_retry.db import database, queries
from kafka_retry.wire import schemas
from kafka_retry.wire.codec import decode
from kafka_retry.wire.records import Write
from kafka_retry.worker.engine.engine import Engine


@pytest.fixture(params=sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name)
def release(request):
    return request.param


def load(path):
    return json.loads(path.read_text())


def app_of(release):
    """With the key that it encrypted with, if it did."""
    settings = release / "settings.json"
    return RetryApp("released", **load(settings) if settings.exists() else {})


def restore(harness, records, *topics):
    for record in records:
        if record["topic"].endswith(topics):
            value, key = (record[part] and bytes.fromhex(record[part]) for part in ("value", "key"))
            headers = {name: text.encode() for name, text in record["headers"].items()}
            harness._cluster.append([Write(record["topic"], value, key, headers)])


def migrated(dump, folder):
    with closing(sqlite3.connect(folder / "db")) as connection:
        connection.executescript(dump.read_text())
    database.migrate(engine := database.connect(f"sqlite:///{folder}/db"))
    return engine


def test_its_schemas_can_be_read_with_todays(release):
    for vector in load(release / "schemas/vectors.json"):
        value, name = bytes.fromhex(vector["hex"]), vector["schema"]
        theirs, ours = load(release / "schemas" / name), schemas.load(name.removesuffix(".avsc"))
        resolved = fastavro.schemaless_reader(io.BytesIO(value[10:]), theirs, ours)
        assert resolved.keys() >= vector["record"].keys()
        assert decode(value)["error_message"] == vector["record"]["error_message"]


def test_its_events_keep_every_field(release):
    keyring = app_of(release).settings.keyring
    for record in filter(lambda record: record["event"], load(release / "records.json")):
        event = decode(bytes.fromhex(record["value"]), keyring)
        assert event.items() >= (record["event"] | {"raw": b""}).items()


def test_its_waiting_tasks_run_and_its_markers_hold(release, retry_harness):
    records, app, ran = load(release / "records.json"), app_of(release), []

    @app.retry("charge")
    def charge(order: int, amount: Decimal, token: SecretStr):
        ran.append((order, amount, token.get_secret_value()))

    harness = retry_harness(app, start=datetime.fromtimestamp(records[0]["at"], UTC))
    restore(harness, records, "1h", "control")
    harness.advance("1h")
    assert ran == [(2, Decimal("9.90"), "sample")]


def test_its_commits_settle_the_same_offsets(release, app):
    for sample in load(release / "commits.json"):
        commit = Commit(sample["offset"], sample["metadata"])
        (partition,) = Engine(app.settings, {}).metadata.assign({("topic", 0): commit}, 0, False)
        assert (list(partition.offsets.unread), partition.offsets.end) == (sample["unsettled"], 100)
        bookmarks = [[each.offset, each.last] for each in partition.offsets.bookmarks.values()]
        assert bookmarks == sample.get("bookmarks", [])


def test_its_database_migrates_with_its_rows(release, tmp_path):
    with migrated(release / "history.sql", tmp_path).connect() as connection:
        tasks = {task["key"]: task for task in queries.list_tasks(connection, "released", Filter())}
        history = queries.find_task(connection, "released", tasks["1"]["task_id"])["history"]
    assert [tasks[key]["status"] for key in "1234"] == ["succeeded", "waiting", "waiting", "dead"]
    assert sorted(row["outcome"] for row in history) == ["failed", "succeeded"]


@pytest.mark.parametrize("kept", sorted(Path(__file__).parent.glob("*/topic.json")))
def test_its_blocked_key_goes_on_in_order(kept, retry_harness, tmp_path):
    topic, app, ran = load(kept), app_of(kept.parent), []

    @app.consume("apply", topic="orders")
    def apply(step: str):
        ran.append(step)

    harness = retry_harness(app, start=datetime.fromtimestamp(topic["records"][0]["at"], UTC))
    harness._database = migrated(kept.with_suffix(".sql"), tmp_path)
    restore(harness, topic["records"], "orders", "1h", "control")
    commits = harness._cluster.committed[app.settings.group("consume-apply")]
    commits["orders", 0] = Commit(*topic["commit"])
    harness.advance("2h")
    assert ran == ["created", "paid"]
