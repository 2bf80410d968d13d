"""A topic, the handler that consumes it, what people do to its records, and what must hold."""

import json
from dataclasses import dataclass, field
from itertools import combinations
from math import inf

from greenlet import getcurrent
from sqlalchemy import func, select

from kafka_retry import Attempt, KafkaRecord, Provided
from kafka_retry.core.filters import Filter
from kafka_retry.db import tables
from kafka_retry.operate import config, dead_letters, tasks
from kafka_retry.wire.ids import derived_id
from kafka_retry.wire.records import Write
from tests.simulation.handlers import act_out
from tests.simulation.model import DELAYS, RETRY_AFTER, require

TOPIC, NAME, OLD_NAME, GROUP = "orders", "apply", "old-apply", "theirs"
KEYS = b"a", b"b", b"c", b"\xff", None
RESULTS = ["fail"] * 6 + ["ok", "later", "give up", "bug"]
ACTIONS = "produce", "produce", "produce", "produce_many"
ORDERS = "cancel_record", "cancel_key", "replay_records", "discard_records", "hurry", "pause_topic"


@dataclass
class Run:
    number: int
    worker: object
    start: float
    end: float = inf
    result: str = "unfinished"

    @property
    def over_at(self):
        return min(self.end, self.worker.died_at)


@dataclass
class Record:
    n: int
    key: bytes | None
    plan: list  # the seconds and the result of each run; later ones succeed
    ids: set = field(default_factory=set)  # one for each of its handler's names
    runs: list = field(default_factory=list)
    dropped_at: float = inf  # from when somebody may have cancelled or discarded it
    cancelled_at: float = inf  # surely, as a task
    key_cancelled_at: float = inf
    is_unreadable: bool = False

    @property
    def is_poison(self):
        return bool(self.plan) and self.plan[0][1] == "poison"


class Topic:
    def __init__(self, world):
        self.world, self.clock, self.random = world, world.scheduler, world.random
        random, self.records, self.pauses, self.hurried = world.random, [], [], False
        self.timeout = random.choice([2, 60, 60])
        maybe = {
            "concurrency": random.choice([1, 3]),
            "rate": random.choice(["5/s", "20/s"]),
            "breaker": True,
            "deadline": random.choice(["8s", "40s"]),
            "retry_if": lambda result: result == "refused",
            "group": GROUP,
        }
        self.options = {name: value for name, value in maybe.items() if random.random() < 0.3}
        self.options |= random.choice([{}, {}, {}, {"on_death": "continue"}, {"ordered": False}])
        self._has_repeat = random.random() < 0.3

    def __repr__(self):
        return f"timeout={self.timeout} {self.options}"

    def declare(self, app, renamed):
        def body(n: int, record: KafkaRecord = Provided(), attempt: Attempt = Provided()):
            return self._run(self.records[n], attempt)

        options = self.options | ({"retry_with": body} if self._has_repeat else {})
        app.consume(
            NAME if renamed else OLD_NAME,
            topic=TOPIC,
            aliases=[OLD_NAME] * renamed,
            on=ConnectionError,
            rule=",".join(f"{delay}s" for delay in DELAYS),
            timeout=f"{self.timeout}s",
            **options,
        )(body)

    def _run(self, record, attempt):
        worker, clock = getcurrent().host, self.clock
        require(attempt.task_id in record.ids, "one task", record)
        if not self.world.has_frozen:  # whose zombie may finish what another then runs
            require(attempt.is_retry or not record.runs, "a repeat says so", self, record)
        plan = record.plan * 99 if record.is_poison else record.plan
        seconds, result = next(iter(plan[len(record.runs) :]), (0.01, "ok"))
        record.runs.append(run := Run(attempt.number, worker, clock.now))
        clock.sleep(seconds)
        if result == "poison":
            worker.die_of_poison(seconds)
            clock.sleep(inf)
        run.end, run.result = clock.now, result
        return act_out(result, self.options)

    def produce(self, plan=None):
        random, cluster = self.random, self.world.cluster
        if plan is None:
            plan = [
                (random.choice([0.01, 0.01, 0.01, 0.5, 3, 7]), random.choice(RESULTS))
                for _ in range(random.choice([0, 0, 0, 1, 1, 2, 4]))
            ]
        self.records.append(record := Record(len(self.records), random.choice(KEYS), plan))
        record.is_unreadable = not plan and random.random() < 0.02
        value = b"junk" if record.is_unreadable else json.dumps(record.n).encode()
        name = random.choice(names := cluster.partitions(TOPIC))
        name = names[record.key[0] % len(names)] if record.key else name
        cluster.append([Write(TOPIC, value, record.key, partition=name[1])])
        stored = cluster.logs[name][-1]
        place = TOPIC, stored.partition(), stored.offset(), stored.timestamp()[1]
        record.ids = {derived_id(name, *place) for name in (NAME, OLD_NAME)}

    def produce_many(self):
        for _ in range(self.random.choice([10, 30])):
            self.produce(plan=[])

    def poison_record(self):
        if not self.world.has_poison:
            self.world.has_poison = True
            self.produce(plan=[(self.random.choice([0.01, 1]), "poison")])

    def cancel_record(self):
        """One that history knows, as an operator would find it."""
        if known := self._tasks():
            task_id = self.random.choice(sorted(known))
            record = known[task_id]
            record.dropped_at = min(record.dropped_at, self.clock.now)
            sum(tasks.cancel(self.world.remote, Filter(task_ids=frozenset([task_id])), "test"))
            if not self.world.deploying:  # after which it may have been read under another id
                record.cancelled_at = min(record.cancelled_at, self.clock.now)

    def cancel_key(self):
        key, before = self.random.choice(KEYS[:3]), self.clock.now
        known = [record for record in self._tasks().values() if record.key == key]
        self.clock.wait_while(lambda: self.world.kafka_down)
        self.world.partner.cancel(OLD_NAME, key.decode())
        for record in self.records:
            if record.key == key:
                record.dropped_at = min(record.dropped_at, before)
        for record in known:
            record.key_cancelled_at = min(record.key_cancelled_at, self.clock.now)

    def replay_records(self):
        for task_id, record in self._dead().items():
            if not record.is_poison:
                wanted = Filter(task_ids=frozenset([task_id]))
                self.hurried = True
                sum(dead_letters.replay(self.world.remote, wanted, actor="test"))

    def discard_records(self, only=lambda record: True):
        for task_id, record in self._dead().items():
            if only(record):
                record.dropped_at = min(record.dropped_at, self.clock.now)
                wanted = Filter(task_ids=frozenset([task_id]))
                sum(dead_letters.discard(self.world.remote, wanted, actor="test"))

    def hurry(self):
        self.hurried = True
        sum(tasks.run_now(self.world.remote, Filter(OLD_NAME), actor="test"))

    def pause_topic(self):
        if self.pauses:
            return
        self.pauses.append(pause := [inf, inf])
        config.pause(self.world.remote, OLD_NAME, actor="test")
        pause[0] = self.clock.now
        self.clock.sleep(self.random.uniform(1, 40))
        pause[1] = self.clock.now
        config.resume(self.world.remote, OLD_NAME, actor="test")

    def mend(self):
        """What an operator does in the end."""
        self.discard_records(lambda record: record.is_unreadable or record.is_poison)
        self.replay_records()

    def is_done(self):
        return not (self._dead() or self._rows(tables.blocked_records))

    def check(self, statuses):
        for record in self.records:
            self._check_record(record, [statuses[id] for id in record.ids if id in statuses])
        for key in KEYS[:-1] if self.options.get("ordered", True) else ():
            self._check_order([record for record in self.records if record.key == key])
        left = self._rows(tables.blocked_records), self._rows(tables.blocked_keys)
        with self.world.database.connect() as connection:
            totals = connection.execute(select(tables.partitions.c["keys", "records", "bytes"]))
            require(not any(map(any, [left, *totals])), "the key table empties", self, left)

    def _check_record(self, record, statuses):
        results, world = [run.result for run in record.runs], self.world
        require("ok" in results or record.dropped_at < inf, "never lost", self, record)
        require(
            not {"waiting", "dead"} & {*statuses} or world.model.may_repeat, "on record", record
        )
        for run in record.runs if not world.has_frozen else ():
            # A cancel by key covers the tasks made by then, and a crash makes this one anew.
            by_key = inf if world.model.may_repeat else record.key_cancelled_at
            heard_by = world.model.heard_by
            is_in_time = run.start <= heard_by(min(record.cancelled_at, by_key))
            require(is_in_time, "cancel stays", self, record)
            for since, until in self.pauses:
                require(not heard_by(since) < run.start < until, "pause holds", self, record)
        for one, next_one in zip(record.runs, record.runs[1:], strict=False):
            is_in_time = one.end - one.start < self.timeout
            if is_in_time and not (world.model.may_repeat or self.hurried):
                require(one.result != "ok", "acts once", self, record)
                delay = RETRY_AFTER if one.result == "later" else DELAYS[one.number - 1]
                require(next_one.start >= one.end + delay - 0.002, "never early", self, record)

    def _check_order(self, records):
        goes_on = "on_death" in self.options
        runs = {record.n: self._in_order(record) for record in records}
        for earlier, later in combinations(records, 2):
            evidence = self, earlier, later
            for run in runs[later.n]:
                has_ended = any(r.result == "ok" and r.end <= run.start for r in earlier.runs)
                is_excused = earlier.dropped_at <= run.start or self._died_by(earlier, run.start)
                require(has_ended or is_excused, "in order", *evidence)
                overlaps = (
                    r.start < run.over_at and run.start < r.over_at for r in runs[earlier.n]
                )
                require(not any(overlaps), "in order: one at a time", *evidence)
            if runs[earlier.n] and runs[later.n] and later.dropped_at == inf and not goes_on:
                is_last = later.runs[-1].start > runs[earlier.n][-1].start
                require(is_last, "in order: never an older one alone", *evidence)

    def _in_order(self, record):
        """Its runs, other than a frozen one's, and those of a replay that has left the order."""
        runs = [run for run in record.runs if not run.worker.froze_during(run.start, run.end)]
        return [run for run in runs if not self._died_by(record, run.start)]

    def _died_by(self, record, time):
        """Under on_death="continue", which lets its key go on."""
        deaths = (at for id in record.ids for at in self.world.deaths.get(id, ()))
        return "on_death" in self.options and any(at <= time for at in deaths)

    def _tasks(self):
        known = self.world.history_ids()
        return {id: record for record in self.records for id in record.ids if id in known}

    def _dead(self):
        by_id = {id: record for record in self.records for id in record.ids}
        letters = dead_letters.dead_letters(self.world.cluster, Filter())
        ids = (letter.event["task_id"] for letter in letters)
        return {id: by_id[id] for id in ids if id in by_id}

    def _rows(self, table):
        with self.world.database.connect() as connection:
            return connection.scalar(select(func.count()).select_from(table))
