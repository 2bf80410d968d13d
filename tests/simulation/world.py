"""One seeded run: a deployment, what people do to it, what goes wrong, and the verdict."""

import logging
import sys
from collections import defaultdict
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from unittest.mock import patch
from uuid import UUID

from sqlalchemy import event, select

from kafka_retry import RetryApp
from kafka_retry.calling.fallback import Fallback
from kafka_retry.db import database, tables
from kafka_retry.db.apply import apply_batch
from kafka_retry.db.prune import prune_some
from kafka_retry.db.relay import relay_some
from kafka_retry.db.rows import attempt_rows, task_rows
from kafka_retry.handlers.handler import Handler as RealHandler
from kafka_retry.kafka.cluster import read_topic
from kafka_retry.kafka.control import read_control
from kafka_retry.keyring import new_key
from kafka_retry.testing.memory import MemoryCluster, MemoryPublisher
from kafka_retry.wire.codec import decode
from kafka_retry.wire.headers import AGAIN, headers_in
from tests.simulation import topic
from tests.simulation.handlers import Handler
from tests.simulation.model import Model, require
from tests.simulation.people import People
from tests.simulation.scheduler import Scheduler
from tests.simulation.topic import Topic
from tests.simulation.workers import Group

SETTINGS = {"tiers": "1s,5s,30s", "follow_control": False, "concurrency": 4}
KEYS = new_key(), new_key()
TROUBLED_FOR = 60.0
LAST_ORDER_ENDS_IN = 90.0
ALL_ENDS_IN = 1500.0
USUAL = "call", "submit", "send"
ORDERS = "cancel_by_key", "cancel_by_id", "run_now", "replay", "discard", "repair", "pause", "burst"
ORDERS += ("limit_a_lane",)
FAULTS = "crash", "restart", "rebalance", "outage", "callers_outage", "database_outage"
MORE_FAULTS = "service_outage", "our_own_bug", "poison"


@cache
def _shared_database():
    folder = TemporaryDirectory(prefix="kafka-retry-simulation-")
    database.migrate(engine := database.connect(f"sqlite:///{folder.name}/db"))
    event.listen(engine, "connect", lambda db, _: db.execute("PRAGMA synchronous = OFF"))
    return folder, engine


class Cluster(MemoryCluster):
    def __init__(self, world):
        super().__init__(world.settings, world.scheduler.clock, world.random.choice([1, 2]))
        self._world = world

    def append(self, writes):
        super().append(writes := list(writes))
        if any(write.topic != self.settings.topics.history for write in writes):
            for worker in self._world.group.members:
                worker.stir()


class Remote:
    """The cluster from an operator's chair: each request takes time, and waits out an outage."""

    def __init__(self, world, target):
        self._world, self._target = world, target

    def __getattr__(self, name):
        found, world = getattr(self._target, name), self._world
        if name not in ("publish", "commits", "ends", "transactor", "commit"):
            return found

        def request(*arguments):
            world.scheduler.sleep(world.random.uniform(0.001, 0.02))
            world.scheduler.wait_while(lambda: world.kafka_down)
            return Remote(world, found()) if name == "transactor" else found(*arguments)

        return request


class Outbox(Fallback):
    def __init__(self, world):
        super().__init__(world.settings, "")
        self._world = world

    def engine(self):
        return self._world.database

    def kafka_is_down(self, publisher):
        return publisher.down


class World:
    def __init__(self, seed, stack):
        self.random = random = Random(seed)
        self.scheduler, self.model, self._stack = Scheduler(), Model(), stack
        folder, self.database = _shared_database()
        self.folder = Path(folder.name)
        with self.database.begin() as connection:
            for table in tables.metadata.sorted_tables:
                connection.execute(table.delete())
        self._given = SETTINGS | {"max_blocked_keys": random.choice([2, 1000, 1000])}
        self._given |= {"encryption": random.choice(["on", "off"]), "encryption_keys": KEYS}
        self.settings = RetryApp("simulation", **self._given).settings
        self.cluster, self.group = Cluster(self), Group(self)
        self.remote = Remote(self, self.cluster)
        self.publisher_of_workers = MemoryPublisher(self.cluster)
        self._publisher_of_callers = MemoryPublisher(self.cluster)
        self._down = defaultdict(int)
        self._when_relayed, self._sunk = [], defaultdict(int)
        self._retention = random.choice([None, 5.0])
        self._bugs = 0
        self.renamed = self.deploying = False
        self.has_poison = self.has_frozen = self.loses_answers = False
        self.database_back_at, self.deaths = 0.0, defaultdict(list)
        self.topic = Topic(self) if random.random() < 0.5 else None
        count = random.choice([0, 0, 1, 2] if self.topic else [1, 1, 2, 3])
        self.handlers = [Handler(self, name) for name in "abc"[:count]]
        self.callers = [self.new_app(self._publisher_of_callers, outbox=True)]
        self.stranger, _ = self.new_app(self._publisher_of_callers, outbox=True, handlers=False)
        self.partner, _ = self.new_app(self.publisher_of_workers, handlers=False)

    kafka_down = property(lambda self: self._down["kafka"] > 0)
    database_down = property(lambda self: self._down["database"] > 0)

    def new_app(self, publisher, outbox=False, handlers=True, renamed=False):
        rotated = {"encryption_keys": KEYS[::-1]} if renamed else {}  # in the same deploy
        app = RetryApp("simulation", **self._given | rotated)
        sender = app._runtime.sender
        self._stack.enter_context(sender.attached(publisher, self.scheduler.clock))
        sender.fallback = Outbox(self) if outbox else None
        if self.topic and handlers:
            self.topic.declare(app, renamed)
        return app, {each: each.declare(app, renamed) for each in self.handlers * handlers}

    def when_relayed(self, callback):
        """Calls back with the time at which what a caller has just stored is surely in Kafka."""
        if self._publisher_of_callers.down or self._when_relayed:
            self._when_relayed.append(callback)
        else:
            callback(self.scheduler.now)

    def note_stored(self, task):
        self.when_relayed(lambda now: setattr(task, "in_kafka_at", now))

    def run(self):
        clock, random, people = self.scheduler, self.random, People(self)
        self.workers = random.choice([1, 1, 2, 3])
        self.actions, faults = [], [*FAULTS, "rename"]
        if self.handlers:
            self.actions += [*USUAL * 2, *random.sample(ORDERS, random.randrange(5))]
            faults += MORE_FAULTS
        if self.topic:
            self.actions += [*topic.ACTIONS, *random.sample(topic.ORDERS, random.randrange(4))]
            faults += ["poison_record", "lose_answers", *["freeze"] * (not self.handlers)]
        self.actions += random.sample(faults, random.choice([0, 1, 2, 5]))
        for process in *[self.group.join] * self.workers, self._relay, self._sink:
            clock.spawn(process)
        clock.run_until(clock.now + 1)
        calm_at = clock.now + TROUBLED_FOR
        while clock.now < calm_at:
            name = random.choice(self.actions)
            clock.spawn(
                getattr(people, name, None)
                or getattr(self.topic, name, None)
                or getattr(self, name)
            )
            clock.run_until(clock.now + random.choice([0.003, 0.1, 1, 4]))
        self._bugs, self.loses_answers = 0, False
        self.model.calm_at = calm_at + LAST_ORDER_ENDS_IN
        clock.run_until(self.model.calm_at)
        deadline = clock.now + ALL_ENDS_IN
        while clock.now < deadline and not self._is_settled():
            if self.topic:
                clock.spawn(self.topic.mend)
            clock.run_until(clock.now + 20)
        prunes_again = random.choice([False, False, False, True]) or self.model.needs_a_prune()
        clock.run_until(clock.now + (1300 if prunes_again else 330))
        self._judge()
        self._look_for_secrets()
        if self.handlers and random.random() < 0.3:
            self._run_once(people)

    def crash(self):
        if self.group.members:
            self.group.crash(self.random.choice(self.group.members))

    def restart(self, worker=None):
        members = self.group.members
        if members and self.group.leave(worker or self.random.choice(members)):
            self.group.join()

    def freeze(self):
        awake = [w for w in self.group.members if w.alive and not (w.thaws_at or w.engine.stopping)]
        if awake and self.group.is_stable:
            self.group.freeze(self.random.choice(awake), self.random.choice([2, 5, 8, 25]))

    def lose_answers(self):
        self.loses_answers = True

    def history_ids(self):
        return {r.key().decode() for r in read_topic(self.cluster, self.settings.topics.history)}

    def rebalance(self):
        self.group.rebalance()

    def outage(self):
        self._take_down("kafka", "callers")

    def callers_outage(self):
        self._take_down("callers")

    def database_outage(self):
        self._take_down("database")

    def service_outage(self):
        handler = self.random.choice(self.handlers)
        handler.down_until = self.scheduler.now + self.random.uniform(5, 40)

    def rename(self):
        """Workers are deployed first, and then new callers run beside the old."""
        if self.deploying:
            return
        self.deploying, old = True, list(self.group.members)
        for worker in old:
            self.restart(worker)
        self.scheduler.wait_while(lambda: any(worker.alive for worker in old))
        self.scheduler.wait_while(lambda: not any(w.alive for w in self.group.members))
        self.renamed = True
        self.callers.append(self.new_app(self._publisher_of_callers, outbox=True, renamed=True))

    def our_own_bug(self):
        self._bugs += 1
        self.model.bugs += 1

    def strike(self):
        """Called inside the router."""
        if self._bugs:
            self._bugs -= 1
            raise RuntimeError("a bug of our own")

    def _take_down(self, *parts):
        self.model.outages += "callers" in parts
        self._when_relayed += [lambda now: None] * ("callers" in parts)  # so the relay will look
        seconds, now = self.random.uniform(1, 25), self.scheduler.now
        self.model.kafka_outages += [(now, now + seconds)] * ("kafka" in parts)
        for change, pause in (1, seconds), (-1, 0):
            for part in parts:
                self._down[part] += change
            self._publisher_of_callers.down = self._down["callers"] > 0
            self.publisher_of_workers.down = self.kafka_down
            if "database" in parts:
                self.database_back_at = self.scheduler.now
            self.scheduler.sleep(pause)

    def _relay(self):
        def send(writes):
            self.cluster.append(writes)
            return [True] * len(writes)

        while True:
            self.scheduler.sleep(self.random.uniform(0.1, 5))
            if self._when_relayed and not self._publisher_of_callers.down:
                self.scheduler.sleep(self.random.choice([0, 3]))  # so direct writes overtake it
                if not self.kafka_down:
                    relay_some(self.database, self.settings, send, self.scheduler.now)
                    while self._when_relayed:
                        self._when_relayed.pop()(self.scheduler.now)

    def _sink(self):
        while True:
            self.scheduler.sleep(25)
            self._sink_some()

    def _sink_some(self):
        """It may read some history a second time."""
        for name in self.cluster.partitions(self.settings.topics.history):
            log = self.cluster.logs[name]
            if len(log) > self._sunk[name]:
                records = log[max(self._sunk[name] - self.random.choice([0, 5]), 0) :]
                self._sunk[name] = len(log)
                events, again = (
                    [
                        decode(r.value(), self.settings.keyring)
                        for r in records
                        if (AGAIN in headers_in(r)) == is_again
                    ]
                    for is_again in (False, True)
                )
                apply_batch(self.database, "simulation", events, again, bool(self._retention))
                if self._retention:
                    prune_some(self.database, "simulation", self.scheduler.now - self._retention)

    def _is_settled(self):
        names = self.cluster.work_partitions()
        commits, ends = (
            self.cluster.commits(self.settings.group("workers"), names),
            self.cluster.ends(names),
        )
        if self.topic:
            (source,) = {entry["group"] for entry in read_control(self.cluster).sources().values()}
            names += (theirs := self.cluster.partitions(topic.TOPIC))
            commits |= self.cluster.commits(source, theirs)
            ends |= self.cluster.ends(theirs)
        is_done = not self._when_relayed and (not self.topic or self.topic.is_done())
        return is_done and all(commits[n].offset == ends[n] for n in names)

    def _judge(self):
        self._sink_some()
        events = [
            decode(r.value(), self.settings.keyring)
            for r in read_topic(self.cluster, self.settings.topics.history)
        ]
        self.random.shuffle(events)
        names = tables.tasks.columns.keys()
        rows = [dict(zip(names, row, strict=True)) for row in task_rows("", events)]
        ends = {
            r["task_id"]: (r["status"], r["reason"] or "", r["updated_at"].timestamp())
            for r in rows
        }
        attempts = defaultdict(set)
        for _, task_id, _, number, *_ in attempt_rows("", events)[0]:
            attempts[task_id].add(number)
        if self.topic:
            self.topic.check({task_id: status for task_id, (status, *_) in ends.items()})
            ends = {
                id: end
                for id, end in ends.items()
                if all(id not in r.ids for r in self.topic.records)
            }
        self.model.check(ends, attempts)
        with self.database.connect() as connection:
            stored = dict(connection.execute(select(tables.tasks.c["task_id", "status"])).all())
        for task_id, (status, _, at) in ends.items():
            finished = self._retention and status != "dead"
            # Once it is pruned, a copy that a crash left may end in its own way.
            others = (None, "cancelled", "merged", *["dead"] * self.model.may_repeat)
            # Or leave it open, if that copy ran on after the end: retention here is seconds.
            runs = (run for task in self.model.tasks if task.id == task_id for run in task.runs)
            if finished and any(run.end > at for run in runs):
                others += ("waiting", "running")
            allowed = (status, *others) if finished else (status,)
            require(stored.get(task_id) in allowed, "history is true", stored.get(task_id), status)
        for worker in self.group.members:
            require(not worker.engine.queues.open_breakers(), "breakers close")

    def _look_for_secrets(self):
        topics, is_encrypted = self.settings.topics, self.settings.keyring.encrypts
        for (name, _), log in self.cluster.logs.items() if is_encrypted else ():
            for record in log if topics.has(name) else ():
                require(
                    b"card-" not in (record.value() or b"") + (record.key() or b""), "secret", name
                )

    def _run_once(self, people):
        """As `worker --once`, with no other worker."""
        clock, first = self.scheduler, len(self.model.tasks)

        def run():
            for worker in list(self.group.members):
                self.group.leave(worker)
            people.burst()
            clock.sleep(0.1)
            engine = self.group.join(due_by=clock.now).engine
            clock.sleep(1)
            clock.wait_while(lambda: not engine.all_due_done())
            done.append(engine.stop())

        done = []
        clock.spawn(run)
        for _ in range(30):
            clock.run_until(clock.now + 10 * (not done))
        for task in self.model.tasks[first:]:
            excused = {"unique", "deadline"} & task.handler.options.keys()
            require(done and (task.runs or excused), "once runs all that is due", task)


def simulate(seed):
    """Raises `Violation` if a promise is broken."""
    ids, complete = Random(seed), RealHandler.complete

    def buggy(handler, task, is_new=True):
        is_routing = sys._getframe(1).f_globals["__name__"].endswith(".router")
        if is_new and is_routing:
            world.strike()
        complete(handler, task, is_new)

    with ExitStack() as stack:
        logging.disable(logging.CRITICAL)
        stack.callback(logging.disable, logging.NOTSET)
        stack.enter_context(patch("uuid_utils.uuid7", lambda: UUID(int=ids.getrandbits(128))))
        stack.enter_context(patch.object(RealHandler, "complete", buggy))
        # So that a few tasks fill a queue.
        stack.enter_context(patch("kafka_retry.worker.engine.queues._QUEUED_TASKS", 3))
        stack.enter_context(patch("kafka_retry.worker.engine.backlogs._FEWEST_SETTLED", 3))
        stack.enter_context(patch("kafka_retry.worker.engine.intake.MOST_BOOKMARKS", 2))
        stack.enter_context(patch("kafka_retry.worker.engine.turns._MOST_READ", 1500))
        world = World(seed, stack)
        with closing(world.scheduler):  # before its apps are given back their real publishers
            world.run()
    return world
