"""A whole deployment under load, whose parts the faults take apart."""

import os
import sys
import threading
import time
from contextlib import suppress
from itertools import count

import psutil
from confluent_kafka import Producer

from tests.faults.order import key_of, read_notes
from tests.faults.promises import Evidence, Fault
from tests.faults.work import attempts_of
from tests.support.waiting import until

APP = "tests.faults.app:app"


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
        self._hung_tasks = 0
        self._done = threading.Event()

    def start(self, workers=2):
        self.live.create_topics()
        self.topic = self.live.make_topic("orders", 6)
        self.start_sink()
        if self.live.app.settings.outbox_url:
            self.start_relay()
        for worker in [self.start_worker() for _ in range(workers)]:
            worker.joined()
        self.start_caller()
        threading.Thread(target=self._watch_memory, daemon=True).start()
        self._producer = threading.Thread(target=self._produce, daemon=True)
        self._producer.start()
        until(self.told_count)

    def start_worker(self, clock_error=0):
        env = self._env | {"CLOCK_ERROR": str(clock_error)}
        self.workers.append(self.live.worker(app=APP, env=env, drain="3s"))
        return self.workers[-1]

    def start_sink(self):
        self.sink = self.live.sink()
        self.sink.wait_for("the database is ready")

    def start_relay(self):
        self.relay = self.live.spawn(*self.live.command, "relay")

    def start_caller(self, clock_error=0):
        arguments = str(next(self._first_items)), str(self.per_second), str(self._told)
        env = {"CLOCK_ERROR": str(clock_error)}
        self.caller = self.live.spawn(
            sys.executable, "-m", "tests.faults.caller", *arguments, env=env
        )

    def add_hung_tasks(self, tasks, size=100):
        self._hung_tasks += tasks
        padding = os.urandom(size // 2).hex()
        self.live.send_all("hung", ({"padding": padding} for _ in range(tasks)))

    def some_worker(self):
        """Taken off the list, to be ended or put back."""
        return self.workers.pop(self.random.randrange(len(self.workers)))

    def inflict(self, fault):
        began = time.time()
        recovery = fault(self)
        clean = getattr(fault, "clean", False)
        self.seen.faults.append(Fault(fault.__name__, began, time.time() + recovery, clean))
        with (self.live.folder / "faults").open("a") as file:
            print(self.seen.faults[-1], file=file)

    def check_alive(self):
        for process in self.sink, self.caller, *self.workers:
            assert process.poll() is None, f"{process.args} has exited:\n{process.log[-3000:]}"

    def told_count(self):
        return self._told.read_bytes().count(b"\n")

    def finish(self, patience):
        """Stop calling, and wait for the work to end or to stand still. Returns the evidence."""
        self.check_alive()
        self.caller.kill()
        self.caller.wait()
        self._enough_records.set()
        self._producer.join()
        seen, live = self.seen, self.live
        lines = (line.split() for line in self._told.read_text().split("\n")[:-1])
        seen.told = {int(item): task_id for item, task_id in lines}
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
        writes = sum(map(live.writes, (live.topics.inbox, *live.topics.tiers)))
        seen.tier_writes = writes - 100 * self._hung_tasks
        return seen

    def strike(self, worker):
        """Note that what it is running is about to be cut short."""
        self.seen.strikes.setdefault(worker.pid, []).append(time.time())
        return worker

    def _produce(self):
        properties = {"bootstrap.servers": self.live.kafka.bootstrap_servers, "log_level": 0}
        producer = Producer(properties | {"enable.idempotence": True, "message.timeout.ms": 0})
        first_due = time.monotonic()
        while not self._enough_records.wait(0.05):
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
                with suppress(psutil.Error):
                    self.seen.peak_memory = max(self.seen.peak_memory, worker.memory())


def _numbers(runs, item):
    return [run.number for run in runs.get(item, ())]


def _wait_for_zero(left, patience):
    """Gives up once the count has not fallen for `patience`; the checkers then say why."""
    lowest, fell_at = float("inf"), time.monotonic()
    while (now_left := left()) and time.monotonic() < fell_at + patience:
        if now_left < lowest:
            lowest, fell_at = now_left, time.monotonic()
        time.sleep(0.5)
