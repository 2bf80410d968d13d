"""Other frameworks' dead letters, as the real ones write them."""

import shutil
import subprocess
from pathlib import Path

import pytest
from confluent_kafka.admin import NewTopic

from benchmarks.contenders import Spring
from benchmarks.stamps import PAYLOAD, Load
from kafka_retry.embedded.broker import free_port
from tests.support.waiting import until

WORKER = """
bootstrap.servers={servers}
listeners=http://127.0.0.1:{port}
key.converter=org.apache.kafka.connect.converters.ByteArrayConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
offset.storage.file.filename=offsets
offset.flush.interval.ms=100
plugin.discovery=service_load
"""
CONNECTOR = """
name={topic}
connector.class=Failing$Sink
topics={topic}
errors.tolerance=all
errors.deadletterqueue.topic.name=dlq.{topic}.connect
errors.deadletterqueue.context.headers.enable=true
"""


def parts(records):
    return sorted((m.partition(), m.key(), m.value(), m.headers()) for m in records)


@pytest.mark.skipif(not shutil.which("mvn"), reason="Maven is not installed")
@pytest.mark.timeout(600)
def test_dead_letters_that_real_streams_connect_and_a_share_group_wrote(live):
    project = shutil.copytree(Path(__file__).parent, live.folder / "java")
    goals = "compile", "dependency:copy-dependencies"
    subprocess.run(["mvn", "-q", "-B", *goals], cwd=project, check=True)
    topic, servers = live.make_topic("source", 2), live.kafka.bootstrap_servers
    dlqs = {name: f"dlq.{topic}.{name}" for name in ("streams", "connect", "share")}
    allowed = {"errors.deadletterqueue.group.enable": "true"}
    wanted = [NewTopic(name, 1, config=allowed) for name in dlqs.values()]
    for made in live.admin.create_topics(wanted).values():
        made.result()
    live.produce(topic, b"not a number", key=b"k", headers={"mine": b"1"}, partition=1)
    originals = live.records(topic)
    (live.folder / "worker.properties").write_text(WORKER.format(servers=servers, port=free_port()))
    (live.folder / "connector.properties").write_text(CONNECTOR.format(topic=topic))
    path = f"{project}/target/classes:{project}/target/dependency/*"
    jvm = live.spawn("java", "-cp", path, "Failing", servers, topic)
    groups = f"connect-{topic}", f"{topic}-streams"
    until(lambda: all(map(live.writes, dlqs.values())), 120, lambda: jvm.log)
    until(lambda: all(live.commits(topic, group) for group in groups))
    jvm.kill()

    letters = {name: live.json("dlt", "show", "--topic", dlq)[0] for name, dlq in dlqs.items()}
    assert {letter["handler"] for letter in letters.values()} == {topic}
    assert letters["streams"]["error_type"].endswith("SerializationException")
    assert "LongDeserializer" in letters["streams"]["error_message"]
    assert letters["connect"]["error_type"].endswith("DataException")
    assert "JsonConverter" in letters["connect"]["traceback"]
    assert (letters["share"]["reason"], letters["share"]["raw"]) == (f"{topic}-share", None)
    assert letters["share"]["error_message"]

    asked = live.cli("dlt", "replay", "--topic", dlqs["streams"], status=2).stderr
    assert f"reads {topic} gets them: {', '.join(groups)}\n" in asked and "--yes" in asked
    for dlq in dlqs.values():
        assert live.json("dlt", "replay", "--topic", dlq, "--yes") == [{"replayed": 1}]
    assert parts(live.records(topic)) == parts(originals * 4)


@pytest.mark.skipif(not shutil.which("mvn"), reason="Maven is not installed")
def test_dead_letters_that_real_spring_kafka_wrote(kafka):
    with Spring(kafka, Load(4, failures=9, delay=0.1), partitions=2) as spring:
        live, topic = spring.live, ("--topic", f"{spring.topic}-dlt")
        live.produce(
            spring.topic,
            *(f"{n} {PAYLOAD}" for n in range(4)),
            key=b"k",
            headers={"mine": b"1"},
        )
        (jvm,) = spring.start(1, "--load.attempts=2")
        until(
            lambda: topic[1] in live.admin.list_topics().topics and live.writes(topic[1]) == 4, 120
        )
        jvm.kill()
        originals = live.records(spring.topic)

        (group,) = live.json("dlt", "summary", *topic)
        assert (group["handler"], group["error"]) == (
            spring.topic,
            "java.lang.IllegalStateException",
        )
        (shown,) = live.json("dlt", "show", *topic, "--error", "down")
        assert shown["attempts"] == 2 and "bench.Contender.work" in shown["traceback"]
        assert live.json("dlt", "replay", *topic, "--yes", "--limit", "3") == [{"replayed": 3}]
        assert live.json("dlt", "replay", *topic, "--yes") == [{"replayed": 1}]
        assert live.json("dlt", "list", *topic) == []

        assert parts(live.records(spring.topic)) == parts(originals * 2)


def test_kafka_connects_dead_letters_and_ones_without_headers(live):
    dlq, source, elsewhere = (f"{live.namespace}-{name}" for name in ("dlq", "source", "else"))
    for made in live.admin.create_topics(
        [NewTopic(n, 1) for n in (dlq, source, elsewhere)]
    ).values():
        made.result()
    theirs = {"topic": source, "partition": "0", "exception.class.name": "DataException"}
    headers = [(f"__connect.errors.{name}", value) for name, value in theirs.items()]
    live.produce(
        dlq, None, key=b"k", headers=[*headers, ("__connect.errors.exception.message", None)]
    )
    live.produce(dlq, b"bare", b"unwanted")
    replay = "dlt", "replay", "--topic", dlq, "--yes"
    assert "give --to" in live.cli(*replay, status=2).stderr
    assert live.json(*replay, "--error", "DataException") == [{"replayed": 1}]
    assert live.json(*replay, "--to", elsewhere, "--limit", "1") == [{"replayed": 1}]
    assert live.json("dlt", "discard", "--topic", dlq, "--yes") == [{"discarded": 1}]
    assert [(m.key(), m.value(), m.headers()) for m in live.records(source)] == [(b"k", None, None)]
    assert [m.value() for m in live.records(elsewhere)] == [b"bare"]


def test_a_key_that_spring_could_not_read(live):
    dlq, source = live.make_topic("dlq"), live.make_topic("source")
    theirs = {
        "original-topic": source,
        "key-exception-fqcn": "DeserializationException",
        "key-exception-message": "failed to deserialize",
        "key-exception-stacktrace": "at the key",
    }
    live.produce(dlq, b"v", key=b"\xff", headers={f"kafka_{n}": v for n, v in theirs.items()})
    (shown,) = live.json("dlt", "show", "--topic", dlq)
    assert [shown[part] for part in ("error_type", "error_message", "traceback")] == [
        *list(theirs.values())[1:]
    ]
    assert live.json("dlt", "replay", "--topic", dlq, "--yes") == [{"replayed": 1}]
    assert parts(live.records(source)) == [(0, b"\xff", b"v", None)]
