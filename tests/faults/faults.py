"""The faults. Each does its harm, undoes it, and says what it may have delayed or repeated.

The sleeps here are how long a fault lasts; nothing waits on them for a result.
"""

import signal
import time
from contextlib import contextmanager

import psutil
from confluent_kafka import ElectionType, KafkaError, KafkaException

from kafka_retry.core.order import LEASE
from kafka_retry.keyring import new_key
from tests.faults.places import full
from tests.support.waiting import until

_REPEATS = 500  # for each process that crashes
_CHILD_TAKEOVER = 3.0
_RESERVED = 20.0  # outbox rows that a relay could not send
_SESSION = 11.0  # with the heartbeat that brings the news of its end


@contextmanager
def _frozen(process):
    process.send_signal(signal.SIGSTOP)
    yield
    process.send_signal(signal.SIGCONT)


def _last(system, longest):
    time.sleep(system.random.uniform(1, longest))


def kill_worker(system):
    """It is replaced once the others have taken over, so only its own partitions may wait."""
    worker = system.some_worker()
    partitions = system.strike(worker.pid)
    worker.kill()
    system.may_repeat(_REPEATS, partitions)
    system.may_delay(_SESSION, partitions=partitions)
    system.time_takeover(partitions)
    system.start_worker().joined()


def kill_and_restart_worker(system):
    """The newcomer's rebalance waits for the dead member, and so then does everyone."""
    worker = system.some_worker()
    partitions = system.strike(worker.pid)
    worker.kill()
    system.may_repeat(_REPEATS, partitions)
    system.may_delay(_SESSION)
    system.start_worker().joined()


def kill_child(system):
    parent = system.start_worker("--processes=1").joined()
    (child,) = psutil.Process(parent.pid).children()
    partitions = system.strike(child.pid)
    child.kill()
    system.may_repeat(_REPEATS, partitions)
    if system.is_on_newer_protocol:  # which may assign any partition to the dead member
        system.may_delay(_SESSION)
    else:
        system.may_delay(_CHILD_TAKEOVER, partitions=partitions)
    system.time_takeover(partitions)
    system.stop_worker(parent)


def freeze_worker(system):
    worker = system.random.choice(system.workers)
    partitions = system.strike(worker.pid)
    with _frozen(worker):
        _last(system, 20)
        system.seen.thaws.setdefault(worker.pid, []).append(time.time())
    system.may_repeat(_REPEATS, partitions)
    system.may_delay(0, partitions=partitions)
    # If it froze in a transaction, the key table was locked until the database ended that.
    system.may_delay(system.fault_began + LEASE - time.time(), handlers={"unique"})


def cut_off_worker(system):
    kafka = system.live.kafka
    worker = system.start_worker(bootstrap_servers=kafka.linked_servers).joined()
    partitions = system.strike(worker.pid)
    kafka.link_is_up.clear()
    _last(system, 20)
    kafka.link_is_up.set()
    system.may_repeat(_REPEATS, partitions)
    system.may_delay(0, partitions=partitions)
    if time.time() > system.fault_began + _SESSION:
        # A request to join that it has given up on arrives now, and the group waits for its sender.
        system.fault_began = time.time()
        system.may_delay(_SESSION)
    system.partitions_of(worker.pid)  # so it is at work again
    system.stop_worker(worker)


def kill_sink(system):
    system.sink.kill()
    system.start_sink()


def freeze_sink(system):
    with _frozen(system.sink):
        _last(system, 12)


def kill_caller(system):
    system.replace_caller()


def freeze_caller(system):
    """A write that it then takes for timed out goes to the outbox as well."""
    with _frozen(system.caller):
        _last(system, 7)
    system.may_repeat(_REPEATS)
    system.may_delay(0, of_callers=True)


def kill_relay(system):
    system.relay.kill()
    system.start_relay()
    system.may_repeat(_REPEATS)


def rolling_restart(system):
    system.replace_workers()


def rescale(system):
    """Never more than three, so that a worker has the same partition numbers in every tier."""
    system.keep_workers(3)
    while len(system.workers) > 1:
        system.stop_worker(system.random.choice(system.workers))
    system.keep_workers(2)


def rotate_key(system):
    keys, new = system.live.given["encryption_keys"], new_key()
    system.deploy(encryption_keys=f"{keys},{new}")
    system.deploy(encryption_keys=f"{new},{keys}")


def upgrade(system):
    """From 0.1.0, by the steps in the changelog."""
    system.release = None
    system.deploy(encryption="off")
    system.live.given["encryption_keys"] = new_key()
    system.deploy()
    del system.live.given["encryption"]
    system.deploy()


def _crash_brokers(system, nodes):
    """A new coordinator waits a session for members that have since joined under new ids."""
    for node in nodes:
        node.kill()
    _last(system, 8)
    for node in nodes:
        node.launch()
    for node in nodes:
        node.wait_until_ready()

    def in_sync():
        try:
            topics = system.live.admin.list_topics(timeout=5).topics.values()
        except KafkaException:
            return False
        partitions = [p for topic in topics for p in topic.partitions.values()]
        return partitions and all(len(p.isrs) == len(p.replicas) for p in partitions)

    until(in_sync, 180)
    # librdkafka can abort when a group request meets a dead connection (its issue 4605).
    del system.live.admin
    until(lambda: not system.live.admin.elect_leaders(ElectionType.PREFERRED).exception(), 60)
    system.may_repeat(_REPEATS * (len(system.workers) + 1), lingers=_SESSION)
    system.may_delay(_SESSION)
    system.may_delay(_RESERVED, lingers=False, of_callers=True)


def kill_broker(system):
    _crash_brokers(system, [system.random.choice(system.live.kafka.nodes)])


def kill_all_brokers(system):
    _crash_brokers(system, system.live.kafka.nodes)


def stop_database(system):
    system.database.stop()
    _last(system, 8)
    system.database.start()
    system.may_delay(0, handlers={"unique"})


def fill_database_disk(system):
    """PostgreSQL shuts down if it is its log that cannot grow."""
    delays = system.sink.log.count("history is delayed")
    with full(system.database.parent):
        until(lambda: system.sink.log.count("history is delayed") > delays, 90)
        _last(system, 5)
    system.database.stop()
    system.database.start()
    system.may_delay(0, handlers={"unique"})


@contextmanager
def _rejecting(system, topic):
    system.live.alter(topic, "max.message.bytes", 64)
    yield
    system.live.alter(topic, "max.message.bytes", 1_048_588)
    system.may_repeat(_REPEATS)  # a batch that is refused in part goes to the outbox whole
    system.may_delay(1)
    system.may_delay(_RESERVED, lingers=False, of_callers=True)


def reject_writes(system):
    with _rejecting(system, system.random.choice(system.live.topics.tiers[:2])):
        _last(system, 5)


def fill_outbox_disk(system):
    """While the inbox refuses writes too, so that callers have nowhere to put a task."""
    refusals = system.caller.log.count("NotScheduled")
    with full(system.outbox_folder), _rejecting(system, system.live.topics.inbox):
        until(lambda: system.caller.log.count("NotScheduled") > refusals, 90)
        _last(system, 3)


def delete_offsets(system):
    """Kafka deletes only an empty group's."""
    count, group = len(system.workers), system.live.app.settings.group("workers")
    while system.workers:
        system.stop_worker(system.workers[-1])
    refusals = []

    def is_deleted():
        """A request whose answer was lost may have deleted it already."""
        error = system.live.admin.delete_consumer_groups([group])[group].exception()
        refusals.append(error)
        return not error or error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND

    until(is_deleted, 90, lambda: {str(error) for error in refusals})
    system.keep_workers(count)
    system.may_repeat(_REPEATS)
    system.may_delay(0)


def skew_clocks(system):
    """A worker a minute fast and a caller a minute slow, or the other way round."""
    error = system.random.choice([-60, 60])
    worker = system.start_worker(clock_error=error).joined()
    system.replace_caller(clock_error=-error)
    _last(system, 8)
    system.replace_caller()
    system.stop_worker(worker)
    system.may_delay(60, lingers=False)


def pause_and_limit(system):
    system.live.cli("pause", "plain")
    system.live.cli("config", "set", "--handler", "async", "rate=50/s")
    _last(system, 4)
    system.live.cli("resume", "plain")
    system.live.cli("config", "unset", "--handler", "async", "rate")
    system.may_delay(0, handlers={"plain", "async"})


FAULTS = [
    pause_and_limit,
    kill_worker,
    kill_and_restart_worker,
    kill_child,
    freeze_worker,
    cut_off_worker,
    kill_sink,
    freeze_sink,
    kill_caller,
    freeze_caller,
    kill_relay,
    rolling_restart,
    rescale,
    rotate_key,
    kill_broker,
    kill_all_brokers,
    stop_database,
    fill_database_disk,
    fill_outbox_disk,
    reject_writes,
    delete_offsets,
    skew_clocks,
]
NEED_DISKS = {fill_database_disk, fill_outbox_disk}
