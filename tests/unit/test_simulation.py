"""The engine under random schedules: any order of reads, ends, writes, commits and crashes."""

import logging
from collections import Counter
from random import Random

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kafka_retry import RetryApp, current_attempt
from kafka_retry.core.offsets import Commit
from kafka_retry.testing.memory import MemoryDriver, MemoryTopics
from kafka_retry.wire.codec import decode
from kafka_retry.worker.attempts import attempt
from kafka_retry.worker.engine import Engine

DELAYS = 0.3, 5.0, 47.4


class Simulation:
    def __init__(self, random):
        self.random, self.now = random, 1_800_000_000.0
        self.app = RetryApp("simulation", timeout="300d", concurrency=3)
        self.topics = MemoryTopics(lambda: self.now)
        self.app.sender.publisher, self.app.sender.clock = self.topics, lambda: self.now
        self.handlers = [
            self.app.retry(name, rule=",".join(f"{d}s" for d in DELAYS))(self._handler)
            for name in "ab"
        ]
        names = self.app.settings.topics
        self.commits = dict.fromkeys([names.inbox, *names.tiers], Commit(0))
        self.failures, self.not_before, self.runs = {}, {}, Counter()
        self.crash()

    def _handler(self, failures: int):
        running = current_attempt()
        run = running.task_id, running.number
        assert self.started_at >= self.not_before[run], "early"
        self.runs[run] += 1
        if running.number <= min(failures, len(DELAYS)):
            due = self.now + DELAYS[running.number - 1]
            self.not_before.setdefault((running.task_id, running.number + 1), due)
        if running.number <= failures:
            raise OSError

    def submit(self):
        delay = self.random.choice([0, 0.5, 1, 9.9, self.random.uniform(0, 100), 7200])
        delay, failures = round(delay, 3), self.random.randrange(5)
        task_id = self.random.choice(self.handlers).options(delay=f"{delay}s").submit(failures)
        self.failures[task_id], self.not_before[task_id, 1] = failures, self.now + delay

    def wait(self):
        self.now += self.random.choice([0.01, 0.4, 1, 3, 20])

    def read(self):
        self.driver.read(self.now)
        self.driver.engine.sweep(self.now)

    def start(self):
        self.running += self.driver.start(self.now)

    def finish(self):
        if self.running:
            line, job = self.running.pop(self.random.randrange(len(self.running)))
            self.started_at = job.started_at
            outcome = attempt(line.handler, job, None)
            assert outcome.error_type != "AssertionError", outcome.error_message
            line.done(job)
            self.driver.engine.finish(line, job, outcome, self.now)

    def write(self):
        self.random.shuffle(self.driver.engine.outbound.writes)
        self.driver.flush(self.random.randrange(4))

    def commit(self):
        for partition in self.driver.engine.intake.partitions.values():
            self.commits[partition.topic] = partition.offsets.commit()

    def rebalance(self):
        """Every partition is revoked and comes straight back, with or without a commit."""
        engine = self.driver.engine
        engine.revoke(engine.intake.owned())
        self.random.choice([self.commit, self.finish, self.write])()
        self.driver.assign(self.commits, self.now)

    def restart(self):
        self.driver.engine.stop()
        self.driver.read(self.now)  # a worker goes on polling while it drains
        while self.running:
            self.finish()
        self.driver.flush()
        assert not self.driver.engine.busy
        self.commit()
        self.crash()

    def crash(self):
        engine = Engine(self.app.settings, self.app.handlers, random=self.random)
        self.driver, self.running = MemoryDriver(engine, self.topics, "control"), []
        self.driver.assign(self.commits, self.now)

    def run_to_the_end(self):
        engine = self.driver.engine
        while True:
            any_read = self.driver.read(self.now)
            self.start()
            self.finish()
            if not (self.driver.flush() or any_read or engine.busy):
                if engine.next_event(self.now) == float("inf"):
                    return
                self.now = max(self.now, engine.next_event(self.now))

    def check_every_task_ended(self):
        history = self.topics.logs[self.app.settings.topics.history]
        events = [decode(record.value()) for record in history]
        ends = {e["task_id"]: e["kind"] for e in events if e["kind"] in ("succeeded", "dead")}
        assert ends == {t: "dead" if n > 3 else "succeeded" for t, n in self.failures.items()}
        assert {(e["task_id"], e["attempt"]) for e in events if e["outcome"]} == set(self.runs)
        self.commit()
        assert all(c == Commit(len(self.topics.logs[t])) for t, c in self.commits.items())


def simulate(seed, steps, *faults):
    logging.disable(logging.WARNING)
    try:
        simulation = Simulation(random := Random(seed))
        usual = ["submit", "wait", "commit", *["read", "start", "finish", "write"] * 3]
        for _ in range(steps):
            getattr(simulation, random.choice([*usual, *faults]))()
        simulation.run_to_the_end()
    finally:
        logging.disable(logging.NOTSET)
    simulation.check_every_task_ended()
    return simulation


schedules = given(st.integers(0, 2**32), st.integers(1, 600))
thorough = settings(max_examples=150, suppress_health_check=list(HealthCheck))


@thorough
@schedules
def test_crashes_lose_nothing_and_nothing_is_early(seed, steps):
    simulate(seed, steps, "crash", "rebalance", "restart")


@thorough
@schedules
def test_rebalances_and_clean_stops_repeat_nothing(seed, steps):
    assert set(simulate(seed, steps, "rebalance", "restart").runs.values()) <= {1}
