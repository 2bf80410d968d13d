"""Failures from other languages, from shell scripts, and from existing consumers."""

import json
import os
import shutil
import subprocess

import pytest
from confluent_kafka import Consumer

from kafka_retry import KafkaRecord, NotScheduled
from tests.support.deployment import ROOT
from tests.support.waiting import until

VECTORS = json.loads((ROOT / "schemas/vectors.json").read_text())
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"

TRACED = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from kafka_retry import RetryApp, current_attempt

trace.set_tracer_provider(TracerProvider())
app = RetryApp()

@app.retry("charge", rule="1s")
def charge(order_id: int):
    trace_id = trace.get_current_span().get_span_context().trace_id
    print(f"order {order_id} attempt {current_attempt().number} in {trace_id:032x}", flush=True)
"""


def java(folder):
    project = shutil.copytree(ROOT / "examples/java-producer", folder / "java")
    subprocess.run(
        ["mvn", "-q", "-B", "compile", "dependency:copy-dependencies"], cwd=project, check=True
    )
    return "java", "-cp", f"{project}/target/classes:{project}/target/dependency/*", "ReportFailure"


def go(folder):
    build = "go", "build", "-buildvcs=false", "-o", folder / "producer"
    subprocess.run(build, cwd=ROOT / "examples/go-producer", check=True)
    return [folder / "producer"]


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("build", "tool"), [(java, "mvn"), (go, "go")])
def test_the_example_producer_writes_the_vectors_and_python_retries_in_its_trace(live, build, tool):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    command = *build(live.folder), ROOT / "schemas/failure.avsc", live.kafka.bootstrap_servers
    vectors = [vector for vector in VECTORS if vector["schema"] == "failure.avsc"]
    live.create_topics()
    for vector in vectors:
        env = os.environ | {"TRACEPARENT": f"00-{TRACE}-00f067aa0ba902b7-01", "LC_ALL": "C.UTF-8"}
        subprocess.run(
            [*command, live.topics.inbox, *vector["record"].values()], env=env, check=True
        )
    written = {record.value().hex() for record in live.records(live.topics.inbox)}
    assert written == {vector["hex"] for vector in vectors}

    (live.folder / "traced.py").write_text(TRACED)
    worker = live.worker(app="traced:app")
    worker.wait_for(f"order 42 attempt 2 in {TRACE}")
    worker.wait_for(f"order 7 attempt 1 in {TRACE}")
    failed = next(event for event in live.history() if event["outcome"] == "failed")
    assert (failed["error_message"], failed["due_at"] - failed["at"]) == ("délai dépassé", 1)


def test_a_repeated_id_is_one_task_that_may_run_again(live):
    submit = "submit", "flaky", '{"item": 1}', "--id", "order-1", "--error", "down"
    first, second = (live.cli(*submit).stdout for _ in range(2))
    live.worker("--sink")
    until(lambda: live.ledger.numbers(1) == [2, 2] and live.statuses() == {"succeeded": 1})
    assert first == second == f"{live.ledger.runs[1][0].task_id}\n"


def test_submit_checks_every_line_before_it_sends_any(live):
    lines = [json.dumps({"handler": "flaky", "arguments": {"item": n}, "key": n}) for n in range(3)]
    bad = "\n".join([*lines, "", '{"handler": "flaky", "delay": 5}'])
    assert "line 5: delay" in live.cli("submit", "--file", "-", input=bad, status=2).stderr
    (live.folder / "tasks.jsonl").write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    assert len(live.cli("submit", "--file", "tasks.jsonl").stdout.split()) == 3
    assert live.writes(live.topics.inbox) == 3


@pytest.fixture
def orders(live):
    """A topic of the user's own, and a plain consumer of it."""
    topic = live.make_topic("orders")
    servers = {"bootstrap.servers": live.kafka.bootstrap_servers, "auto.offset.reset": "earliest"}
    consumer = Consumer(servers | {"group.id": topic, "enable.auto.commit": False})
    consumer.subscribe([topic])
    yield topic, consumer
    consumer.close()


def hand_over_next(live, consumer, name):
    (message,) = until(lambda: [each for each in consumer.consume(1, 0.1) if not each.error()])
    task_id = live.app.hand_over(name, message, ConnectionError("down"))
    consumer.commit(message, asynchronous=False)
    return task_id, message


def test_a_consumer_hands_over_what_failed_and_moves_on(live, orders):
    (topic, consumer), got = orders, []

    @live.app.retry("process", rule="0s")
    def process(record: KafkaRecord):
        got.append(record)
        if len(got) <= 3:
            raise ConnectionError

    headers = [("h", b"\xff"), ("h", None)]
    live.produce(topic, os.urandom(990_000), b"", None, key=b"\0k", headers=headers)
    originals = [KafkaRecord.of(hand_over_next(live, consumer, "process")[1]) for _ in range(3)]
    with live.app.worker():
        until(lambda: len(live.dead()) == 3)
        live.cli("dlt", "replay", "--yes")
        until(lambda: len(got) == 6)
    assert sorted(got[3:], key=lambda record: record.offset) == originals
    assert originals[0].headers == headers
    with pytest.raises(NotScheduled, match="995,000"):
        live.app.hand_over("process", KafkaRecord(topic, 0, 9, None, [], bytes(10**6)), "down")


@pytest.mark.parametrize("waits", ["false", "true"])
def test_a_republished_record_that_keeps_failing_still_dies(live, orders, waits):
    topic, consumer = orders
    config = f'[handlers.again]\ntopic = "{topic}"\nrule = "0s,0s"\nlate_result = {waits}\n'
    config += "one_reader = true\n"
    (live.folder / "kafka-retry.toml").write_text(config)
    live.produce(topic, b"value", key=b"key", headers={"mine": b"1"})
    live.spawn(*live.command, "worker", "--sink")
    seen = [hand_over_next(live, consumer, "again") for _ in range(3)]
    until(lambda: live.statuses() == {"dead": 1})
    assert {(id, m.key(), m.value(), m.headers()[0]) for id, m in seen} == {
        (seen[0][0], b"key", b"value", ("mine", b"1"))
    }
    assert live.dead()[0]["attempt"] == 3 and live.writes(topic) == 3
