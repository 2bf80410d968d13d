"""Consuming a user's topic on real Kafka: order, taking over, and what stops a partition."""

import json
import shutil
import signal
from contextlib import closing

import pytest
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import NewPartitions

from kafka_retry import KafkaRecord, NotScheduled
from kafka_retry.core.filters import Filter
from kafka_retry.operate import tasks
from tests.support.http import Endpoint
from tests.support.notes import whole_notes
from tests.support.waiting import until


class Orders:
    def __init__(self, live):
        self.live, self.topic = live, live.make_topic("orders")
        self.group = live.app.settings.group("consume-apply")
        live.given |= {"tiers": "1s", "partitions": 1}

    def produce(self, *items, key="a", partition=0, **more):
        values = (json.dumps({"item": item} | more) for item in items)
        self.live.produce(self.topic, *values, key=key, partition=partition)

    def worker(self, *flags, settings=None, **options):
        env = {"OPTIONS": json.dumps(options)}
        return self.live.worker(*flags, app="tests.support.consumer:app", env=env, **settings or {})

    def run_once(self, **options):
        worker = self.worker("--once", **options)
        assert worker.wait(90) == 0, worker.log

    def ran(self):
        return [int(note[0]) for note in whole_notes(self.live.ledger.path.read_bytes())]

    def status(self):
        return self.live.json("status")[0]["consumed"][0]

    def commit(self, offset, metadata=None):
        where = TopicPartition(self.topic, 0, offset, *[metadata] * bool(metadata))
        request = [ConsumerGroupTopicPartitions(self.group, [where])]
        until(
            lambda: (
                not self.live.admin.alter_consumer_group_offsets(request)[self.group].exception()
            )
        )


@pytest.fixture
def orders(live):
    return Orders(live)


def test_a_blocked_key_can_be_seen_searched_cancelled_and_drained(live, orders, database_url):
    live.given |= {"database_url": database_url, "rule": "1s"}
    orders.produce(0, needs="mended")
    orders.produce(*range(1, 1500))
    orders.produce(2000, key="b")
    worker = orders.worker("--sink")
    until(lambda: live.statuses() == {"dead": 1, "waiting": 1499})
    assert sorted(orders.ran()) == [0, 0, 2000]
    until(lambda: worker.metric("blocked_records", handler="apply") == 1499)
    assert worker.metric("blocked_keys") == 1 and worker.metric("blocked_age_seconds") > 0

    status = orders.status()
    (key,) = status["oldest_blocked"]
    assert (status["blocked_keys"], status["waiting_records"]) == (1, 1499)
    assert (key["key"], key["behind"], key["first"]) == ("a", 1499, "dead")
    assert "not the workers' database" in live.cli("status", database_url="sqlite:///no").stdout
    (waiting,) = live.json("tasks", "list", "--key", "a", "--status", "waiting", "--limit", "1")
    assert live.json("tasks", "cancel", waiting["task_id"]) == [{"cancelled": 1}]

    (live.folder / "mended").touch()
    live.cli("dlt", "replay", "--yes")
    until(lambda: live.statuses() == {"succeeded": 1499, "cancelled": 1})
    cancelled = json.loads(waiting["arguments"])["record"]["offset"]
    assert orders.ran()[3:] == [item for item in range(1500) if item != cancelled]
    until(lambda: live.query("SELECT count(*) FROM kafka_retry_blocked_keys") == [(0,)])
    assert live.offsets(orders.topic, earliest=True) == {0: 0} and live.writes(orders.topic) == 1501


def test_a_cancel_counts_the_records_that_a_quick_worker_removes(live, orders, monkeypatch):
    live.given |= {"tiers": "1s,1h", "rule": "1h"}
    orders.produce(0, 1, 2, 3, needs="mended")
    orders.worker("--sink")
    until(lambda: live.statuses() == {"waiting": 4})
    order = tasks.order

    def order_and_let_the_worker_obey(*arguments):
        order(*arguments)
        until(lambda: live.statuses().get("cancelled", 0) >= 3)

    monkeypatch.setattr(tasks, "order", order_and_let_the_worker_obey)
    assert sum(tasks.cancel(live.new_app().settings, Filter("apply", key="a"))) == 4


def test_a_worker_that_is_dropped_from_its_group_does_not_count_that_as_a_death(live, orders):
    def members():
        return live.admin.describe_consumer_groups([orders.group])[orders.group].result().members

    worker = orders.worker(settings={"consumer__session_timeout_ms": 6000})
    for item in range(3):
        orders.produce(item)
        until(lambda n=item: n in orders.ran())
        if item < 2:
            worker.send_signal(signal.SIGSTOP)
            until(lambda: not members())
            worker.send_signal(signal.SIGCONT)
    assert "dropped this worker" in worker.log and "keep dying" not in worker.log


def test_it_takes_over_from_a_plain_consumer_and_hands_back(live, orders):
    theirs = {"bootstrap.servers": live.kafka.bootstrap_servers, "group.id": live.namespace}
    theirs |= {"client.id": "billing", "auto.offset.reset": "earliest", "enable.auto.commit": False}
    orders.produce(0, 1, 2)
    with closing(Consumer(theirs)) as plain:
        plain.subscribe([orders.topic])
        plain.commit(until(lambda: plain.poll(0.1)), asynchronous=False)
        worker = orders.worker(group=live.namespace, ordered=False)
        worker.wait_for("has other members: billing")
        until(lambda: orders.status()["stopped"])
        assert (orders.ran(), orders.status()["lag"]) == ([], {orders.topic: 2})
    until(lambda: sorted(orders.ran()) == [1, 2])
    worker.stop()
    orders.produce(3)
    with closing(Consumer(theirs)) as plain:
        plain.subscribe([orders.topic])
        assert until(lambda: plain.poll(0.1)).offset() == 3
    assert not (live.folder / "history.db").exists()


def test_start_applies_once_and_a_renamed_handler_keeps_its_group(live, orders):
    pattern = f"^{live.namespace}.*"
    orders.produce(0)
    orders.run_once(start="latest", topic=pattern)
    live.admin.create_partitions([NewPartitions(orders.topic, 2)])[orders.topic].result()
    until(lambda: len(live.producer.list_topics(orders.topic).topics[orders.topic].partitions) == 2)
    orders.produce(1)
    orders.produce(2, partition=1)
    live.produce(live.make_topic("more"), b'{"item": 3}')
    orders.run_once(start="latest", topic=pattern, name="renamed", aliases=["apply"])
    assert sorted(orders.ran()) == [1, 2, 3] and orders.status()["group"] == orders.group


def test_aborted_records_are_skipped_and_the_commit_passes_the_markers(live, orders):
    servers = {"bootstrap.servers": live.kafka.bootstrap_servers}
    producer = Producer(servers | {"transactional.id": live.namespace})
    producer.init_transactions()
    for item, end in enumerate([producer.abort_transaction, producer.commit_transaction] * 2):
        producer.begin_transaction()
        producer.produce(orders.topic, json.dumps({"item": item}), "a")
        producer.flush()
        end()
    orders.worker()
    until(lambda: [c.offset for c in live.commits(orders.topic, orders.group).values()] == [8])
    assert orders.ran() == [1, 3]


def test_a_compacted_topic(live, orders):
    config = {"cleanup_policy": "compact", "segment_ms": 100, "min_cleanable_dirty_ratio": 0}
    orders.topic = live.make_topic("compacted", **config)
    orders.produce(0, key="kept")

    def is_compacted():
        orders.produce(1, 2)
        return len(live.records(orders.topic)) < live.writes(orders.topic)

    until(is_compacted, 90)
    orders.produce(3)
    orders.run_once(topic=orders.topic)
    assert orders.ran()[-1] == 3 and 0 in orders.ran()
    assert orders.status()["lag"] == {orders.topic: 0}


def test_deleted_records_are_counted_and_a_mirrored_commit_settles_nothing(live, orders):
    orders.produce(*range(6))
    orders.commit(1, "1 8 c${NkU;qFB00jU5/0/0/@900:0")
    for deleted in live.admin.delete_records([TopicPartition(orders.topic, 0, 3)]).values():
        deleted.result()
    worker = orders.worker()
    until(lambda: orders.ran() == [3, 4, 5])
    assert worker.metric("errors_total", kind="records_deleted") == 2
    live.cli("pause", "apply")
    until(lambda: live.json("config", "show"))
    worker.stop()
    orders.produce(6, 7)
    worker = orders.worker()
    until(lambda: worker.metric("topic_lag", topic=orders.topic) == 2)
    until(lambda: 0 < worker.metric("topic_expiry_seconds") < 7 * 86400)


def test_vanished_commits_stop_it_until_an_operator_chooses(live, orders):
    orders.produce(0, 1)
    orders.run_once()
    assert "waiting for a position" in live.cli("topics", "seek", "apply", "1", status=2).stderr
    live.admin.delete_consumer_groups([orders.group])[orders.group].result()
    orders.produce(2)
    worker = orders.worker()
    assert "vanished" in until(lambda: orders.status()["stopped"])[0]["why"]
    assert orders.ran() == [0, 1] and worker.metric("stopped_partitions") == 1
    live.cli("topics", "seek", "apply", "1")
    until(lambda: orders.ran() == [0, 1, 1, 2])


def test_a_table_restored_from_a_backup_names_the_offset_to_rewind_to(live, orders):
    live.given["rule"] = "none"
    orders.produce(0)
    orders.run_once()
    orders.produce(1, needs="mended")
    orders.run_once()
    live.query("PRAGMA wal_checkpoint(TRUNCATE)")
    live.database.dispose()
    shutil.copy(live.folder / "history.db", live.folder / "backup")
    orders.produce(2, 3)
    orders.run_once()
    assert "1 blocked keys" in orders.worker(ordered=False).wait_for("error: .*")[0]
    for path in live.folder.glob("history.db*"):
        path.unlink()
    shutil.copy(live.folder / "backup", live.folder / "history.db")

    (live.folder / "mended").touch()
    worker = orders.worker()
    command = worker.wait_for("`kafka-retry (topics seek apply 1 .*)`")[1]
    until(lambda: orders.status()["stopped"])
    live.cli(*command.split())
    until(lambda: orders.ran()[-2:] == [2, 3])
    assert set(orders.ran()[2:-2]) == {1}


def test_a_full_table_stops_the_partition_and_loses_nothing(live, orders):
    live.given |= {"max_blocked_keys": 1, "rule": "exponential 1s cap=1s retries=99"}
    orders.produce(0, needs="mended")
    worker = orders.worker()
    until(lambda: len(orders.ran()) > 1)
    orders.produce(1, key="b", needs="mended")
    until(lambda: worker.metric("stopped_partitions") == 1)
    orders.produce(2, key="b")
    assert live.query("SELECT count(*) FROM kafka_retry_blocked_records") == [(1,)]
    (live.folder / "mended").touch()
    until(lambda: 2 in orders.ran())
    assert live.ledger.numbers(1) == [1, 2]


def test_a_record_that_outlasts_a_rebalance_holds_its_key_and_runs_once(live, orders):
    orders.produce(0, until="gate")
    orders.produce(1)
    orders.produce(2, key="b")
    orders.worker()
    until(lambda: sorted(orders.ran()) == [0, 2])
    orders.worker().wait_for("apply reads")
    until(lambda: orders.status()["waiting_records"] == 1)
    orders.produce(3, key="b")
    until(lambda: 3 in orders.ran())
    (live.folder / "gate").touch()
    until(lambda: 1 in orders.ran())
    assert sorted(orders.ran()) == [0, 1, 2, 3]


def test_a_topic_is_pushed_to_a_url_in_order(live, orders):
    refusals = [503]
    with Endpoint(lambda r: refusals.pop() if refusals and r.body == b"1" else 200) as endpoint:
        toml = f'[handlers.push]\nconsume = "{orders.topic}"\nurl = "{endpoint.url}"\n'
        (live.folder / "kafka-retry.toml").write_text(toml)
        live.produce(orders.topic, b"1", b"2", None, key=b"a b\r\n")
        live.spawn(*live.command, "worker")
        until(lambda: len(endpoint.requests) == 4)
    assert [request.body for request in endpoint.requests] == [b"1", b"1", b"2", b""]
    first, again, *_ = (request.headers for request in endpoint.requests)
    assert first["idempotency-key"] == again["idempotency-key"]
    assert (first["kafka-key"], first["kafka-offset"]) == ("a%20b%0D%0A", "0")
    acls = {(acl["resource"], acl["name"]) for acl in live.json("topics", "acls")}
    assert {("Topic", orders.topic), ("Group", live.app.settings.group("consume-push"))} < acls


def test_a_record_is_not_written_back_to_a_topic_that_others_may_read(live, orders):
    record = KafkaRecord(orders.topic, 0, 0, b"k", [], b"v")
    with pytest.raises(NotScheduled, match="one_reader"):
        live.new_app(handlers={"again": {"topic": orders.topic}}).hand_over("again", record, "down")
    live.app.hand_over("again", record, "down")
    (live.folder / "kafka-retry.toml").write_text(f'[handlers.again]\ntopic = "{orders.topic}"\n')
    live.spawn(*live.command, "worker").wait_for("holding task .* one_reader")
    assert live.writes(orders.topic) == 0
