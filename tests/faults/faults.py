"""The faults. Each does its harm, undoes it, and returns how long recovery may take.

The sleeps here are how long a fault lasts; nothing waits on them for a result.
"""

import signal
import time
from contextlib import contextmanager

from confluent_kafka import KafkaException

from tests.support.waiting import until

_TAKEOVER = 20.0


def clean(fault):
    fault.clean = True
    return fault


def _session(system):
    """The newer protocol's session is set by the broker."""
    return 45 if system.live.worker_settings.get("consumer__group_protocol") == "consumer" else 0


@contextmanager
def _frozen(process):
    process.send_signal(signal.SIGSTOP)
    yield
    process.send_signal(signal.SIGCONT)


def _last(system, longest):
    time.sleep(system.random.uniform(1, longest))


def kill_worker(system):
    system.strike(system.some_worker()).kill()
    system.start_worker().joined()
    return _TAKEOVER + _session(system)


def freeze_worker(system):
    with _frozen(worker := system.strike(system.random.choice(system.workers))):
        _last(system, 20)
        system.seen.thaws.setdefault(worker.pid, []).append(time.time())
    return _TAKEOVER


@clean
def kill_sink(system):
    system.sink.kill()
    system.start_sink()
    return 0


@clean
def freeze_sink(system):
    with _frozen(system.sink):
        _last(system, 12)
    return 0


@clean
def kill_caller(system):
    system.caller.kill()
    system.start_caller()
    return 0


def kill_relay(system):
    system.relay.kill()
    system.start_relay()
    return 25  # the rows that it had claimed are sent again after 20 s


def freeze_caller(system):
    with _frozen(system.caller):
        _last(system, 7)
    return 5  # a write that it then takes for timed out goes to the outbox as well


@clean
def rolling_restart(system):
    for old in list(system.workers):
        system.start_worker().joined()
        system.workers.remove(old)
        old.stop()
    return 5


@clean
def rescale(system):
    wanted = system.random.choice([n for n in range(1, 5) if n != len(system.workers)])
    while len(system.workers) > wanted:
        system.some_worker().stop()
    for worker in [system.start_worker() for _ in range(wanted - len(system.workers))]:
        worker.joined()
    return 5


def _crash_brokers(system, nodes):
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
    return _TAKEOVER + _session(system)


def kill_broker(system):
    return _crash_brokers(system, [system.random.choice(system.live.kafka.nodes)])


def kill_all_brokers(system):
    return _crash_brokers(system, system.live.kafka.nodes)


@clean
def stop_database(system):
    system.database.stop()
    _last(system, 8)
    system.database.start()
    return 15  # unique tasks wait for it


def reject_writes(system):
    tier = system.random.choice(system.live.topics.tiers[:2])
    system.live.alter(tier, "max.message.bytes", 64)
    _last(system, 5)
    system.live.alter(tier, "max.message.bytes", 1_048_588)
    return 25  # a batch that is refused in part goes to the outbox whole


def delete_offsets(system):
    """Kafka deletes only an empty group's. What was not yet trimmed then runs again."""
    count, group = len(system.workers), system.live.app.settings.group("workers")
    while system.workers:
        system.workers.pop().stop()
    until(lambda: not system.live.admin.delete_consumer_groups([group])[group].exception(), 90)
    for worker in [system.start_worker() for _ in range(count)]:
        worker.joined()
    return _TAKEOVER


@clean
def skew_clocks(system):
    """A worker a minute fast and a caller a minute slow, or the other way round."""
    error = system.random.choice([-60, 60])
    worker = system.start_worker(clock_error=error).joined()
    system.caller.kill()
    system.start_caller(clock_error=-error)
    _last(system, 8)
    system.caller.kill()
    system.start_caller()
    system.workers.remove(worker)
    worker.stop()
    return 65


@clean
def pause_and_limit(system):
    system.live.cli("pause", "plain")
    system.live.cli("config", "set", "--handler", "async", "rate=50/s")
    _last(system, 4)
    system.live.cli("resume", "plain")
    system.live.cli("config", "unset", "--handler", "async", "rate")
    return 20


FAULTS = [
    pause_and_limit,
    kill_worker,
    freeze_worker,
    kill_sink,
    freeze_sink,
    kill_caller,
    freeze_caller,
    kill_relay,
    rolling_restart,
    rescale,
    kill_broker,
    kill_all_brokers,
    stop_database,
    reject_writes,
    delete_offsets,
    skew_clocks,
]
