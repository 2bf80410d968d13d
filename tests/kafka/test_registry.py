"""Confluent's framing, against a real Apicurio Registry through its Confluent-compatible API."""

import io
import json
import shutil
import signal
import tarfile
from base64 import b64decode
from dataclasses import dataclass
from decimal import Decimal
from uuid import uuid4

import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaRegistryClient,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext
from fastavro import schemaless_reader, schemaless_writer

from kafka_retry.embedded.broker import free_port
from kafka_retry.embedded.fetch import fetch
from kafka_retry.wire import schemas
from tests.support.http import Endpoint
from tests.support.waiting import until

NAME = "apicurio-registry-app-2.3.1.Final"
ARCHIVE = f"io/apicurio/apicurio-registry-app/2.3.1.Final/{NAME}-all.tar.gz"
DIGEST = "be3a1b4358cf0e4a1b11a8a4dca04ea9c25f575fb70a9fc93d3f2df0f8fbbfd8"
BY_TOPIC = {"subject.name.strategy": topic_subject_name_strategy}


@dataclass
class Order:
    item: int
    total: Decimal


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
    worker.stop()

    item = {"type": "record", "name": "Order", "fields": [{"name": "item", "type": "long"}]}
    serializer = AvroSerializer(client, json.dumps(item), conf=BY_TOPIC)
    topic = live.make_topic("orders")
    live.produce(topic, serializer({"item": 4}, SerializationContext(topic, "value")), b"\0junk!")
    live.worker(app="tests.support.consumer:app")
    until(lambda: live.ledger.numbers(4) and live.writes(live.topics.dlt))
    assert [b64decode(letter["raw"]) for letter in live.json("dlt", "list")] == [b"\0junk!"]


def test_frames_that_are_guids_or_are_in_a_header_and_schemas_that_refer_to_others(live):
    """Apicurio has no GUIDs, so a local server gives the answers that Confluent's client reads."""
    money = {"type": "fixed", "name": "Money", "size": 2, "logicalType": "decimal", "precision": 4}
    fields = [{"name": "item", "type": "long"}, {"name": "total", "type": "Money"}]
    order = {"type": "record", "name": "Order", "fields": fields}
    of_order, of_failure = uuid4(), uuid4()
    answers = {
        f"/schemas/guids/{of_order}": {
            "schema": json.dumps(order),
            "references": [{"name": "Money", "subject": "money", "version": 1}],
        },
        "/subjects/money/versions/1": {"schema": json.dumps(money | {"scale": 2})},
        f"/schemas/guids/{of_failure}": {"schema": json.dumps(schemas.load("failure"))},
    }

    def answer(request):
        found = answers.get(request.path.partition("?")[0], {})
        return 200, {}, json.dumps({"id": 1, "subject": "money", "version": 1} | found).encode()

    def in_both_ways(topic, guid, body):
        live.produce(topic, b"\1" + guid.bytes + body)
        live.produce(topic, body, headers={"__value_schema_id": b"\1" + guid.bytes})

    seen = []
    with Endpoint(answer) as registry:
        app, topic = live.new_app(schema_registry={"url": registry.url}), live.make_topic("orders")

        @app.consume("apply", topic=topic)
        def apply(order: Order):
            seen.append(order)

        app.retry("sent")(lambda item: seen.append(item))
        live.create_topics()
        in_both_ways(topic, of_order, b"\x0e" + (1990).to_bytes(2))
        failure = {"task_id": "1", "handler": "sent", "arguments": '{"item": 5}'}
        schemaless_writer(body := io.BytesIO(), schemas.load("failure"), failure)
        in_both_ways(live.topics.inbox, of_failure, body.getvalue())
        with app.worker():
            until(lambda: len(seen) == 4)
    assert sorted(seen, key=str) == [5, 5, *[Order(7, Decimal("19.90"))] * 2]
