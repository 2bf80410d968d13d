"""Confluent's framing, against a real Apicurio Registry through its Confluent-compatible API."""

import io
import json
import shutil
import signal
import tarfile

import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from fastavro import schemaless_reader, schemaless_writer

from kafka_retry.embedded.broker import free_port
from kafka_retry.embedded.fetch import fetch
from kafka_retry.wire import schemas
from tests.support.waiting import until

NAME = "apicurio-registry-app-2.3.1.Final"
ARCHIVE = f"io/apicurio/apicurio-registry-app/2.3.1.Final/{NAME}-all.tar.gz"
DIGEST = "be3a1b4358cf0e4a1b11a8a4dca04ea9c25f575fb70a9fc93d3f2df0f8fbbfd8"


def framed(client, schema, item):
    id = client.register_schema(f"theirs-{item}", Schema(json.dumps(schema), "AVRO"))
    record = {"task_id": str(item), "handler": "flaky", "arguments": json.dumps({"item": item})}
    schemaless_writer(body := io.BytesIO(), schema, record)
    return b"\0" + id.to_bytes(4) + body.getvalue()


@pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")
@pytest.mark.timeout(400)
def test_both_framings_share_a_topic_and_an_outage_only_delays(live):
    with tarfile.open(fetch({ARCHIVE: DIGEST}, "Apicurio Registry")[0]) as archive:
        archive.extractall(live.folder, filter="data")
    port = free_port()
    options = (
        "-Dquarkus.http.host=127.0.0.1",
        f"-Dquarkus.http.port={port}",
        "-XX:TieredStopAtLevel=1",
    )
    registry = live.spawn("java", *options, "-jar", f"{NAME}-runner.jar")
    registry.wait_for("Listening on", 180)
    url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
    client, failure = SchemaRegistryClient({"url": url}), schemas.load("failure")
    their_own = failure | {"fields": failure["fields"][2::-1]}  # fewer fields, in another order

    live.app.send("flaky", {"item": 0})
    live.produce(live.topics.inbox, framed(client, failure, 1))
    live.given["schema_registry__url"] = url
    worker = live.worker("--sink")
    until(lambda: live.statuses() == {"succeeded": 2})
    written = [record.value() for record in live.records(live.topics.history)]
    ours = next(value for value in written if value[0] == 0)
    registered = json.loads(client.get_schema(int.from_bytes(ours[1:5])).schema_str)
    assert schemaless_reader(io.BytesIO(ours[5:]), registered)["kind"] == "succeeded"

    unseen = framed(client, their_own, 2)
    registry.send_signal(signal.SIGSTOP)
    live.produce(live.topics.inbox, unseen)
    live.app.send("flaky", {"item": 3})
    until(lambda: worker.metric("holds_total", cause="deferred") >= 3 and live.ledger.numbers(3))
    registry.send_signal(signal.SIGCONT)
    until(lambda: live.statuses() == {"succeeded": 4})
    assert live.json("dlt", "list") == []
