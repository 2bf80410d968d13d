"""A whole deployment under load, whose parts the faults take apart."""

import os
import sys
import threading
import time
from functools import partial
from itertools import count

import psutil
from confluent_kafka import Producer

from kafka_retry.keyring import new_key
from kafka_retry.worker.kafka.member import REVOKE_WAIT
from tests.faults.evidence import Crash, Delay, Evidence
from tests.faults.order import key_of, read_notes
from tests.faults.work import attempts_of
from tests.support.deployment import ROOT
from tests.support.notes import END, whole_notes
from tests.support.waiting import until

APP = "tests.faults.app:app"
_DRAIN = 3
_LEASE = 10  # of the write-ahead handler
_CATCH_UP, _HOLD = 0.5, 1.5  # times as long as work stood still
_HELD = {"lanes", "unique", "late"}  # when a lane is crowded, or a key or a lease cannot be had
_CALM = 4.0
_CALM_AFTER_A_CRASH = 32.0  # or workers would take the next for a poison task's, and slow down


class System:
    def __init__(self, live, database, random, per_second, sabotage="", records_per_second=None):
        self.live, self.database, self.random, self.per_second = live, database, random, per_second
        self.seen = Evidence()
        self._records_per_second = records_per_second or per_second
        self._enough_records = threading.Event()
        self.workers = []
        self._env = {"SABOTAGE": sabotage}
        self._told = live.folder / "told"
        self._told.touch()
        self._first_items = count(0, 10**7)
        self.release = None  # the folder of an older one, for new processes to run
        self.outbox_folder = self.relay = self._producer = None
        self.fault_name, self.fault_began, self._calm_at = "", 0.0, 0.0
        self._done = threading.Event()

    @property
    def is_on_newer_protocol(self):
        return self.live.worker_settings.get("consumer__group_protocol") == "consumer"

    def start(self, workers=2):
        if not self.release:
            self.live.given["encryption_keys"] = new_key()
        self.live.create_topics()
        self.topic = self.live.make_topic("orders", 6)
        self.start_sink()
        if self.live.app.settings.outbox_url:
            self.start_relay()
        self.keep_workers(workers)
        self.start_caller()
        threading.Thread(target=self._watch_memory, daemon=True).start()
        until(self.told_count)

    def start_records(self):
        self._producer = threading.Thread(target=self._produce, daemon=True)
        self._producer.start()

    def start_worker(self, *options, clock_error=0, **settings):
        env = self._env | self._environment(clock_error)
        self.workers.append(
            self.live.worker(*options, app=APP, env=env, drain=f"{_DRAIN}s", **settings)
        )
        return self.workers[-1]

    def keep_workers(self, least):
        for worker in [self.start_worker() for _ in range(least - len(self.workers))]:
            worker.joined()

    def stop_worker(self, worker):
        """Its hung attempts outlast the drain, and a slow record may hold up its leaving too."""
        partitions, began = self._watch_partitions(worker), time.time()
        self.workers.remove(worker)
        worker.stop()
        self._may_pile_up(began, began + _DRAIN + REVOKE_WAIT, partitions)

    def replace_workers(self):
        for old in list(self.workers):
            self.start_worker().joined()
            self.stop_worker(old)

    def start_sink(self):
        self.sink = self.live.sink(env=self._environment())
        self.sink.wait_for("the database is ready")

    def start_relay(self):
        self.relay = self.live.spawn(*self.live.command, "relay", env=self._environment())
        self.relay.wait_for("the outbox is ready")

    def start_caller(self, clock_error=0):
        arguments = str(next(self._first_items)), str(self.per_second), str(self._told)
        self.caller = self.live.spawn(
            sys.executable,
            "-m",
            "tests.faults.caller",
            *arguments,
            env=self._environment(clock_error),
        )
        self.seen.callers.add(self.caller.pid)

    def replace_caller(self, clock_error=0):
        """A write-ahead call that it was making is retried when its lease runs out."""
        self.caller.kill()
        now = time.time()
        lease = Delay(self.fault_name, now - 1, now, now + _LEASE, None, {"ahead"}, of_callers=True)
        self.seen.delays.append(lease)
        self.start_caller(clock_error)

    def deploy(self, **settings):
        """Replace every process, with those that read before those that write."""
        self.live.given |= settings
        self.sink.stop()
        self.start_sink()
        self.replace_workers()
        self.relay.stop()
        self.start_relay()
        self.replace_caller()

    def add_hung_tasks(self, tasks, size=100):
        self.seen.hung_tasks += tasks
        padding = os.urandom(size // 2).hex()
        self.live.send_all("hung", ({"padding": padding} for _ in range(tasks)))

    def some_worker(self):
        """Taken off the list, to be ended or put back."""
        return self.workers.pop(self.random.randrange(len(self.workers)))

    def inflict(self, fault, is_last=False):
        """And wait until it excuses nothing more, and then for some calm."""
        self.fault_name, self.fault_began = fault.__name__, time.time()
        self.seen.faults.append(self.fault_name)
        strikes = sum(map(len, self.seen.strikes.values()))
        fault(self)
        has_struck = sum(map(len, self.seen.strikes.values())) > strikes
        calm = _CALM_AFTER_A_CRASH if has_struck and not is_last else _CALM
        time.sleep(max(self._calm_at - time.time(), 0) + calm)

    def may_delay(self, recovery, lingers=True, **scope):
        """From the fault's start. Unless it `lingers`, retries made from now on have no excuse."""
        began, now = self.fault_began, time.time()
        if lingers:
            self._may_pile_up(began, now + recovery, **scope)
        else:
            self.seen.delays.append(Delay(self.fault_name, began, now, now + recovery, **scope))

    def may_repeat(self, most, partitions=None, lingers=0):
        ended = time.time() + lingers
        self.seen.crashes.append(Crash(self.fault_name, self.fault_began, ended, most, partitions))

    def partitions_of(self, pid):
        """Those that it runs tasks from, once it is at work."""
        since = time.time()
        until(lambda: any(run.pid == pid for run in self.live.ledger.since(since)), 120)
        time.sleep(_CALM / 2)  # for each to have had a task
        return {run.partition for run in self.live.ledger.since(since) if run.pid == pid}

    def strike(self, pid):
        """The fault begins now, and cuts short what this process runs. Returns its partitions."""
        partitions, self.fault_began = self.partitions_of(pid), time.time()
        self.seen.strikes.setdefault(pid, []).append(self.fault_began)
        return partitions

    def time_takeover(self, partitions):
        def ran_again():
            runs = reversed(self.live.ledger.since(self.fault_began + 0.2))
            firsts = {run.partition: run.real_at for run in runs if run.partition in partitions}
            return len(firsts) == len(partitions) and max(firsts.values())

        seconds = round(until(ran_again, 120) - self.fault_began, 1)
        self.seen.takeovers.setdefault(self.fault_name, []).append(seconds)

    def check_alive(self):
        assert not self._producer or self._producer.is_alive()
        for process in self.sink, self.caller, *self.workers:
            assert process.poll() is None, f"{process.args} has exited:\n{process.log[-3000:]}"

    def told_count(self):
        return self._told.read_bytes().count(END)

    def finish(self, patience):
        """Stop calling, and wait for the work to end or to stand still. Returns the evidence."""
        self.check_alive()
        self.caller.kill()
        self.caller.wait()
        self._enough_records.set()
        self._producer.join()
        seen, live = self.seen, self.live
        seen.told = {int(item): task_id for item, task_id in whole_notes(self._told.read_bytes())}
        unfinished = list(seen.told)

        def work_left():
            runs = live.ledger.runs
            unfinished[:] = [i for i in unfinished if attempts_of(i) not in _numbers(runs, i)]
            return len(unfinished)

        def records_left():
            commits = live.commits(self.topic, live.app.settings.group("consume-ordered"))
            waiting = live.query("SELECT count(*) FROM kafka_retry_blocked_records") or [[1]]
            return seen.records - sum(commit.offset for commit in commits.values()) + waiting[0][0]

        def rows_left():
            waiting = "SELECT count(*) FROM kafka_retry_tasks WHERE status = 'waiting'"
            lag = self.sink.metric("sink_lag")
            return lag + live.query(f"{waiting} AND handler <> 'hung'")[0][0]

        _wait_for_zero(work_left, patience)
        _wait_for_zero(records_left, patience)
        _wait_for_zero(rows_left, patience)
        self._done.set()
        seen.runs = live.ledger.runs
        seen.record_notes, seen.topic_size = read_notes(live.ledger.path), live.writes(self.topic)
        seen.dead_letters = {event["task_id"] for event in live.dead()}
        seen.statuses = dict(live.query("SELECT task_id, status FROM kafka_retry_tasks"))
        numbers = "SELECT task_id, count(DISTINCT number) FROM kafka_retry_attempts GROUP BY 1"
        seen.recorded = dict(live.query(numbers))
        seen.tier_writes = sum(map(live.writes, (live.topics.inbox, *live.topics.tiers)))
        return seen

    def _may_pile_up(self, began, until, partitions=None, handlers=None, of_callers=False):
        """A backlog takes time to run. What is held meanwhile takes longer, in any partition,
        since they all share the lanes."""
        caught_up, held_until = (until + share * (until - began) for share in (_CATCH_UP, _HOLD))
        delay = partial(Delay, self.fault_name, began, caught_up, of_callers=of_callers)
        self.seen.delays.append(delay(caught_up, partitions, handlers))
        self.seen.delays.append(delay(held_until, None, _HELD & (handlers or _HELD)))
        self._calm_at = max(self._calm_at, caught_up)

    def _environment(self, clock_error=0):
        path = os.pathsep.join(map(str, filter(None, [self.release, ROOT])))
        return {"CLOCK_ERROR": str(clock_error), "PYTHONPATH": path}

    def _watch_partitions(self, worker):
        """From now on, since a rebalance may just have changed them. None if it runs nothing."""
        pids, since = {process.pid for process in _family(worker)}, time.time()
        time.sleep(_CALM / 2)
        runs = self.live.ledger.since(since)
        return {run.partition for run in runs if run.pid in pids} or None

    def _produce(self):
        properties = {"bootstrap.servers": self.live.kafka.bootstrap_servers, "log_level": 0}
        # A broker that has just started may not know the topic yet.
        properties["topic.metadata.propagation.max.ms"] = 3_600_000
        producer = Producer(properties | {"enable.idempotence": True, "message.timeout.ms": 0})
        first_due = time.monotonic()
        while not self._enough_records.wait(0.25):
            due = int((time.monotonic() - first_due) * self._records_per_second)
            while self.seen.records < due and len(producer) < 50_000:
                item = self.seen.records
                producer.produce(self.topic, str(item), str(key_of(item)))
                self.seen.records += 1
            producer.poll(0)
        producer.flush()

    def _watch_memory(self):
        while not self._done.wait(0.5):
            for worker in list(self.workers):
                try:
                    self.seen.memory.append(_family(worker)[-1].memory_info().rss / 2**20)
                except psutil.Error:
                    self.seen.memory.append(None)


def _family(worker):
    return [it := psutil.Process(worker.pid), *it.children()]


def _numbers(runs, item):
    return [run.number for run in runs.get(item, ())]


def _wait_for_zero(left, patience):
    """Gives up once the count has not fallen for `patience`; the checkers then say why."""
    lowest, fell_at = float("inf"), time.monotonic()
    while (now_left := left()) and time.monotonic() < fell_at + patience:
        if now_left < lowest:
            lowest, fell_at = now_left, time.monotonic()
        time.sleep(0.5)
