"""Ways in which retry systems have failed in the field, each as a test on real Kafka.

Those that need no broker are with the rules, the offsets and the calls in tests/unit.
"""

import asyncio
import os
import signal
import sys
import threading
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from kafka_retry.core.event import new_task
from kafka_retry.embedded import EmbeddedKafka
from kafka_retry.kafka import clients
from kafka_retry.wire.ids import new_id
from kafka_retry.worker import loop
from kafka_retry.worker.recovery.truncation import TruncationCheck
from tests.support.clear import encode
from tests.support.deployment import SERVICE, Deployment
from tests.support.waiting import until

QUICK_TAKEOVER = {"consumer__session_timeout_ms": 6000}


def items(count, **more):
    return ({"item": item, **more} for item in range(count))


def event(item):
    return encode(new_task(new_id(), "flaky", "", f'{{"item":{item}}}', time.time()))


def ran_once_each(live, count):
    until(live.settled, 120)
    assert [live.ledger.numbers(item) for item in range(count)] == [[1]] * count


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_waiting_partitions_move_away_and_back(live, protocol):
    """Some tasks come due while away, some after the return; all of each fetched batch runs."""
    live.worker_settings["consumer__group_protocol"] = protocol
    first = live.worker().joined()
    for group, delay in enumerate(["3s", "5s", "10s", "12s"]):
        live.send_all("flaky", ({"item": 25 * group + n} for n in range(25)), delay=delay)
    second = live.worker().joined()
    until(lambda: live.ledger.count() >= 25)
    second.stop()
    ran_once_each(live, 100)
    assert first.poll() is None


def test_partitions_arrive_while_the_buffer_is_full(live):
    leaver, stayer = live.worker(drain="2s").joined(), live.worker().joined()
    live.send_all("hung", ({"padding": "x" * 100_000} for _ in range(3000)))
    until(lambda: stayer.metric("backlog", state="overdue") > 500)  # 50 MB, which is over its quota
    leaver.stop()
    live.send_all("flaky", items(100))
    until(lambda: len(live.ledger.runs) == 100)
    assert stayer.memory() < 400


def test_a_kill_repeats_the_running_offset_and_not_those_done_after_it(live):
    live.given["partitions"] = 1
    gate = live.folder / "gate"
    live.send_all("flaky", items(5))
    live.app.send("gated", {"item": 5, "gate": str(gate)})
    live.send_all("flaky", ({"item": item} for item in range(6, 21)))
    worker = live.worker(**QUICK_TAKEOVER)
    until(lambda: (c := live.commits(live.topics.inbox)) and c[0].metadata.startswith("1 16 "))
    until(lambda: worker.metric("backlog") == 1 and live.ledger.count() == 21)
    assert live.commits(live.topics.inbox)[0].offset == 5
    worker.kill()
    gate.touch()
    live.worker()
    until(live.settled)
    assert {item for item, runs in live.ledger.runs.items() if len(runs) > 1} == {5}


def test_nothing_is_committed_past_a_write_that_the_next_tier_rejects(live):
    live.create_topics()
    live.alter(live.topics.tiers[0], "max.message.bytes", 64)
    live.send_all("flaky", items(20, failures=1))
    worker = live.worker()
    until(lambda: worker.metric("errors_total", kind="write") >= 60)
    assert all(commit.offset == 0 for commit in live.commits(live.topics.inbox).values())
    live.alter(live.topics.tiers[0], "max.message.bytes", 1_048_588)
    until(live.settled)
    assert [live.ledger.numbers(item) for item in range(20)] == [[1, 2]] * 20


def test_failed_commits_are_made_later_and_the_worker_lives(live, monkeypatch):
    """The broker really refuses them: their metadata is too long."""
    refusals, make_consumer = [], clients.consumer

    class Refused:
        def __init__(self, *arguments):
            self._consumer = make_consumer(*arguments)

        def __getattr__(self, name):
            return getattr(self._consumer, name)

        def commit(self, offsets, asynchronous):
            if refusing:
                refusals.append(asynchronous)
                offsets = [
                    TopicPartition(o.topic, o.partition, o.offset, "x" * 5000) for o in offsets
                ]
            return self._consumer.commit(offsets=offsets, asynchronous=asynchronous)

    monkeypatch.setattr(clients, "consumer", Refused)
    ran, refusing = [], True
    live.app.retry("h")(lambda: ran.append(1)).submit()
    with live.app.worker():
        until(lambda: ran and refusals.count(True) > 2)
        before = refusals.count(False)
        passer_by = make_consumer(live.app.settings, "workers", {})
        passer_by.subscribe([live.topics.control])
        until(lambda: passer_by.poll(0.1) or refusals.count(False) > before)  # in a revocation
        passer_by.close()
        assert not live.settled()
        refusing = False
        until(live.settled)
    assert ran == [1]


def test_commits_go_on_while_one_offset_stalls_under_a_hundred_thousand(live):
    live.given["partitions"] = 1
    gate = live.folder / "gate"
    live.app.send("gated", {"item": -1, "gate": str(gate)})
    live.send_all(
        "flaky-async", ({"item": n, "seconds": n * 7 % 10 / 1000} for n in range(100_000))
    )
    worker = live.worker(drain="0s")
    until(lambda: len(live.ledger.runs) == 100_001, 150)
    until(lambda: worker.metric("backlog") == 1)
    commit = live.commits(live.topics.inbox)[0]
    assert commit.offset == 0 and int(commit.metadata.split()[1]) > 50_000
    worker.stop()
    gate.touch()
    live.worker()
    until(live.settled)
    assert live.ledger.count() == 100_002


def test_a_replay_killed_in_its_transaction_delays_no_submit_and_loses_nothing(live):
    live.send_all("flaky", items(10, failures=1), rule="none")
    live.worker()
    until(lambda: len(live.dead()) == 10)
    script = """
import os
from kafka_retry.cli import main
from kafka_retry.kafka import clients

class Doomed:
    def __init__(self, *arguments, make=clients.producer): self.producer = make(*arguments)
    def __getattr__(self, name): return getattr(self.producer, name)
    def commit_transaction(self, _): self.producer.flush(); os.kill(os.getpid(), 9)

clients.producer = Doomed
main()
"""
    killed = live.spawn(sys.executable, "-c", script, "dlt", "replay", "--yes")
    assert killed.wait() == -signal.SIGKILL and live.writes(live.topics.replay) == 10
    live.app.send("flaky", {"item": 10})
    until(lambda: live.ledger.numbers(10))
    assert live.writes(live.topics.replay) == 10  # no marker yet: the transaction is still open

    assert live.json("dlt", "replay", "--yes") == [{"replayed": 10}]
    until(live.settled)  # so the commit has passed the markers
    assert [live.ledger.numbers(item) for item in range(10)] == [[1, 2]] * 10


def test_deleting_the_groups_offsets_skips_nothing(live):
    live.send_all("flaky", items(50))
    live.cli("worker", SERVICE, "--once")
    live.send_all("flaky", ({"item": item} for item in range(50, 100)), delay="2s")
    group = live.app.settings.group("workers")
    live.admin.delete_consumer_groups([group])[group].result()
    live.worker()
    ran_once_each(live, 100)


def test_a_hung_task_does_not_make_finished_ones_run_again_when_offsets_are_deleted(live):
    live.given["partitions"] = 1
    gate, group = live.folder / "gate", live.app.settings.group("workers")
    live.app.send("gated", {"item": -1, "gate": str(gate)})
    live.send_all("flaky", items(20))
    worker = live.worker(drain="0s")
    until(lambda: worker.metric("attempts_total") == 20 and live.ledger.numbers(-1))
    worker.stop()
    until(lambda: not live.admin.delete_consumer_groups([group])[group].exception())
    gate.touch()
    live.worker()
    until(live.settled)
    assert live.ledger.numbers(-1) == [1, 1]
    assert live.ledger.count() == 22


def test_a_spare_worker_under_the_newer_protocol_finishes_its_one_round(live, monkeypatch):
    monkeypatch.setattr(loop, "_SPARE_ONCE_AFTER", 1)
    live.given["partitions"] = 1
    live.worker(consumer__group_protocol="consumer", consumer__group_instance_id="a").joined()
    spare = live.new_app(consumer={"group.protocol": "consumer", "group.instance.id": "b"})
    spare.retry("flaky")(lambda item: None)
    assert spare.run_due() == 0


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_records_deleted_above_the_commit_are_a_counted_error(live, protocol):
    live.worker_settings["consumer__group_protocol"] = protocol
    live.given["partitions"] = 1
    live.send_all("flaky", items(5))
    live.cli("worker", SERVICE, "--once")
    live.send_all("flaky", ({"item": item} for item in range(5, 20)))
    for deleted in live.admin.delete_records([TopicPartition(live.topics.inbox, 0, 12)]).values():
        deleted.result()
    worker = live.worker()
    until(live.settled)
    assert worker.metric("errors_total", kind="records_deleted") == 7
    assert sorted(live.ledger.runs) == [*range(5), *range(12, 20)]


@pytest.mark.parametrize("afterwards", ["the same worker", "a new worker", "one that cannot ask"])
def test_offsets_that_a_crashed_broker_gives_out_again_are_not_skipped(
    tmp_path, monkeypatch, afterwards
):
    settings = {"partitions": 1, "trim": False}
    with (
        EmbeddedKafka(tmp_path / "kafka") as kafka,
        Deployment(kafka, "cut", tmp_path, **settings) as live,
    ):
        live.send_all("flaky", items(5))
        (segment,) = tmp_path.glob(f"kafka/*/data/{live.topics.inbox}-0/*.log")
        size = segment.stat().st_size
        live.send_all("flaky", ({"item": item} for item in range(5, 10)))
        worker = live.worker(consumer__session_timeout_ms=120_000)
        until(live.settled)
        worker_lives = afterwards == "the same worker"
        worker.send_signal(signal.SIGSTOP) if worker_lives else worker.stop()
        (broker,) = kafka.nodes
        broker.kill()
        os.truncate(segment, size)
        broker.launch()
        broker.wait_until_ready()
        del live.admin, live.app
        live.send_all("flaky", ({"item": item} for item in range(10, 20)))
        if afterwards == "one that cannot ask":  # it reads on, commits, trims and leaves
            monkeypatch.setattr(TruncationCheck, "answer", lambda *_: None)
            app, ran = live.new_app(trim=True), []
            app.retry("flaky")(lambda item: ran.append(item))
            with app.worker():
                until(live.settled)
            assert sorted(ran) == list(range(15, 20))
            live.send_all("flaky", ({"item": item} for item in ran))
        if worker_lives:
            worker.send_signal(signal.SIGCONT)
        else:
            worker = live.worker()
        until(lambda: len(live.ledger.runs) == 20)
        ran_once_each(live, 20)
        assert worker.metric("errors_total", kind="log_truncated") == 1


def test_each_piece_of_junk_is_one_dead_letter_and_its_neighbours_run(live):
    live.create_topics()
    whole = event(-1)
    junk = [b"junk", None, b"j" * 1_045_000, *(whole[:n] for n in range(len(whole)))]
    mixed = [value for item, bad in enumerate(junk) for value in (bad, event(item))]
    live.produce(live.topics.inbox, *mixed)
    live.worker()
    ran_once_each(live, len(junk))
    assert sorted(dead["raw"] for dead in live.dead()) == sorted(bad or b"" for bad in junk)


def test_junk_replayed_five_times_never_changes(live):
    live.given["trim"] = False
    live.create_topics()
    live.produce(live.topics.inbox, b"\xff\0junk", None, key=b"\xfekey")
    live.worker()
    until(lambda: len(live.dead()) == 2)
    ids = {dead["task_id"] for dead in live.dead()}
    for generation in range(1, 6):
        live.cli("dlt", "replay", "--yes")
        until(lambda g=generation: [dead["generation"] for dead in live.dead()] == [g, g])
    assert {dead["task_id"] for dead in live.dead()} == ids
    resent = [(m.key(), m.value()) for m in live.records(live.topics.replay)]
    assert len(resent) == 10 and set(resent) == {(b"\xfekey", b"\xff\0junk"), (b"\xfekey", None)}


def test_time_zones_of_caller_and_worker_change_no_due_time(live):
    rule = "onTime-02:30:00-1 zone=Europe/Berlin"
    script = f"from tests.support.service import *; flaky.options(rule={rule!r}).submit(1, 1)"
    assert live.spawn(sys.executable, "-c", script, env={"TZ": "Asia/Tokyo"}).wait() == 0
    live.worker(env={"TZ": "America/Los_Angeles"})
    (failed,) = until(lambda: [event for event in live.history() if event["outcome"]])
    due = datetime.fromtimestamp(failed["due_at"], ZoneInfo("Europe/Berlin"))
    assert due.strftime("%T") in ("02:30:00", "03:00:00")  # the latter when the clocks skip 02:30
    assert 0 < failed["due_at"] - failed["at"] <= 25 * 3600 and abs(failed["lateness"]) < 300


@pytest.mark.parametrize("error", [60, -60])
def test_a_workers_wrong_clock_neither_spins_records_nor_blocks_them(live, error):
    live.worker(env={"CLOCK_ERROR": str(error)}).joined()
    script = """
from tests.support.service import *
flaky.options(delay="9s").submit(0)
for item in range(1, 20):
    flaky.options(delay="8400ms").submit(item)
"""
    assert live.spawn(sys.executable, "-c", script, env={"CLOCK_ERROR": str(error)}).wait() == 0
    ran_once_each(live, 20)
    assert sum(map(live.writes, live.topics.tiers)) <= 20 * 3


def test_a_worker_that_stalls_past_its_poll_interval_rejoins_and_takes_over(live):
    live.given |= {"partitions": 1, "tiers": "1s"}
    short = QUICK_TAKEOVER | {"consumer__max_poll_interval_ms": 6000}
    workers = [live.worker(**short) for _ in range(4)]  # for three partitions

    def idle():
        return [w for w in workers if w.log.rstrip().endswith("working on 0 partitions")]

    for worker in workers:
        worker.joined()
    (spare,) = until(lambda: len(found := idle()) == 1 and found)
    stalled = next(worker for worker in workers if worker is not spare)
    stalled.send_signal(signal.SIGSTOP)
    until(lambda: spare not in idle())
    stalled.send_signal(signal.SIGCONT)
    stalled.wait_for("will rejoin")
    for worker in workers:
        if worker is not stalled:
            worker.stop()
    live.send_all("flaky", items(10, failures=1))
    until(lambda: live.ledger.count() == 20)


def test_ten_times_the_producers_queue_is_submitted_and_worked(live):
    small = {"queue.buffering.max.messages": 100}
    app, ran = live.new_app(producer=small), []
    with app.retry("h")(lambda item: ran.append(item)).batch() as batch:
        for item in range(1000):
            batch.submit(item)
    assert app.run_due() == 1000 and sorted(ran) == list(range(1000))
    assert sum(event["kind"] == "succeeded" for event in live.history()) == 1000


def test_a_fatal_producer_error_brings_a_new_producer(live, monkeypatch):
    """No broker can be made to cause one at will, so it is raised as the client raises it."""
    make_producer, doomed = clients.producer, threading.Event()

    class Fragile:
        def __init__(self, *arguments):
            self._producer, self._broken = make_producer(*arguments), False

        def __getattr__(self, name):
            return getattr(self._producer, name)

        def __len__(self):
            return len(self._producer)

        def poll(self, timeout):
            if self._broken or (doomed.is_set() and len(self._producer)):
                self._broken = True
                doomed.clear()
                raise KafkaException(KafkaError(KafkaError._FATAL, "injected", fatal=True))
            return self._producer.poll(timeout)

    monkeypatch.setattr(clients, "producer", Fragile)
    ran = []

    @live.app.retry("h", rule="0s")
    def handler():
        ran.append(1)
        if len(ran) == 1:
            doomed.set()
            raise OSError

    doomed.set()
    with pytest.raises(Exception, match="injected"):
        live.app.send("unknown", delay="1h")
    task_id = handler.submit()
    with live.app.worker():
        until(lambda: [event for event in live.history(task_id) if event["kind"] == "succeeded"])
    assert not doomed.is_set()


def test_sigterm_while_the_broker_is_down_exits_by_the_deadline(tmp_path):
    with EmbeddedKafka() as kafka, Deployment(kafka, "down", tmp_path) as live:
        gate = tmp_path / "gate"
        live.app.send("gated", {"item": 1, "gate": str(gate)})
        worker = live.worker("--sink", drain="1s", **QUICK_TAKEOVER)
        until(live.ledger.count)
        kafka.nodes[0].kill()
        gate.touch()
        worker.terminate()
        worker.wait(25)  # the deadline is 12 s; without one it would wait for the broker

        kafka.nodes[0].launch()
        kafka.nodes[0].wait_until_ready()
        live.worker()
        until(lambda: live.ledger.count() == 2)


def test_one_await_on_an_idle_producer_completes(live):
    live.app.send("h")
    until(live.history)  # all has been sent, so nothing else will stir the producer
    assert asyncio.run(asyncio.wait_for(live.app.asend("h"), 30))
