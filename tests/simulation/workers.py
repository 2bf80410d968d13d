"""Workers around real engines, and the consumer group that shares partitions among them."""

from collections import deque
from contextvars import Context
from math import inf
from random import Random

from kafka_retry.db import keys
from kafka_retry.testing.driver import MemoryDriver
from kafka_retry.worker.declarations import declarations
from kafka_retry.worker.engine.engine import Engine
from kafka_retry.worker.execute.attempt import attempt
from kafka_retry.worker.maintenance.prune import close_cancelled, prune

SESSION = 6.0
REVOKE_WAIT = 2.0
DRAIN = 10.0


class Worker:
    def __init__(self, world, due_by=inf):
        self.world, self.clock, self.random = world, world.scheduler, world.random
        self.alive = True
        self.app, _ = world.new_app(world.publisher_of_workers, renamed=world.deploying)
        self._handlers = self.app._runtime.handlers
        seeded = Random(self.random.random())
        self.engine = Engine(world.settings, self._handlers, due_by=due_by, random=seeded)
        self.driver = MemoryDriver(self.engine, world.cluster)
        self._cancels_heard = 0
        self._in_flight = {}  # by topic, since only the writes to one topic keep their order
        self._commit_at = self._obey_at = 0.0
        self.driver.obey(self.clock.now)
        world.cluster.append(declarations(world.settings, self._handlers, self.engine.control))
        self._loop = self.clock.spawn(self._serve, host=self)
        self.clock.spawn(self._maintain, host=self)

    def stir(self):
        self.clock.wake(self._loop, self.random.uniform(0.001, 0.05))

    def die_of_poison(self):
        self.world.group.crash(self)
        self.clock.spawn(self.world.model.poison_struck, self.world.workers)

    def _serve(self):
        engine, driver = self.engine, self.driver
        while True:
            now, any_read = self.clock.now, False
            if not self.world.kafka_down:
                if now >= self._obey_at:
                    self._obey_at = now + self.random.choice([0, 0, 0.3])
                    driver.obey(now)
                    engine.control.is_complete_until(now)
                any_read = driver.read(now, most=self.random.choice([2, 50]))
                for partition, asked in engine.truncation.ask().items():
                    engine.truncation.answer(partition, asked, range(0))
            engine.fire(now)
            engine.sweep(now)
            engine.recover(now)
            self._send()
            if batch := engine.keys.next_batch(now):
                self.clock.spawn(self._ask_key_table, batch, host=self)
            if engine.cancels_heard != self._cancels_heard and self._does_the_chores():
                self._cancels_heard = engine.cancels_heard
                self.clock.spawn(self._close_cancelled, host=self)
            if (now >= self._commit_at or engine.poison.awaiting) and not self.world.kafka_down:
                self._commit_at = now + 0.5
                driver.commit(now)
            for queue, job in driver.start(now):
                self.clock.spawn(self._attempt, queue, job, host=self)
            is_idle = not (engine.busy or now < self._obey_at or self.world.kafka_down)
            pause = min(engine.next_event(now) - now, 5 if is_idle else 0.3)
            self.clock.sleep(0.005 if any_read else max(pause, 0.001))

    def _attempt(self, queue, job):
        result = Context().run(attempt, queue.handler, job, self.app._runtime.sender)
        queue.done(job)
        self.engine.finish(queue, job, result, self.clock.now)
        self.stir()

    def _send(self):
        for write, job in self.engine.outbound.take():
            if write.topic not in self._in_flight:
                self._in_flight[write.topic] = deque()
                self.clock.spawn(self._deliver, write.topic, host=self)
            self._in_flight[write.topic].append((write, job))

    def _deliver(self, topic):
        self.clock.sleep(self.random.choice([0.002, 0.04, 0.2]))
        self.clock.wait_while(lambda: self.world.kafka_down)
        sent = self._in_flight.pop(topic)
        self.world.cluster.append(write for write, _ in sent)
        self.clock.sleep(0.002)  # a crash now leaves them written, and not acknowledged
        for _, job in sent:
            self.engine.outbound.acknowledged(job)
        self.stir()

    def _ask_key_table(self, batch):
        """A database that is down may hang, or refuse."""
        world, answers = self.world, None
        self.clock.sleep(self.random.choice([0.002, 0.05]))
        if not (world.database_down and self.random.random() < 0.7):
            self.clock.wait_while(lambda: world.database_down)
            answers = keys.apply(world.database, "simulation", batch, self.clock.now)
        self.clock.sleep(0.002 if answers else 0.5)
        self.engine.key_answers.take_in(answers, self.clock.now)
        self.stir()

    def _does_the_chores(self):
        return any(
            p.name == (self.world.settings.topics.inbox, 0) for p in self.engine.intake.owned()
        )

    def _close_cancelled(self):
        for _ in range(2):
            self.clock.sleep(2)
            close_cancelled(self.world.remote, self.engine.control, self.engine.queues.handlers())

    def _maintain(self):
        world = self.world
        self.clock.sleep(30)
        while True:
            self.clock.wait_while(lambda: world.database_down or not self._does_the_chores(), 10)
            prune(world.remote, self.engine.queues.handlers(), self.clock.now, world.database)
            self.clock.sleep(600)


class Group:
    """Kafka's classic protocol: everybody gives up everything, and gets a new share."""

    def __init__(self, world):
        self.world, self.clock = world, world.scheduler
        self.members = []
        self._rebalancing = False

    def join(self, due_by=inf):
        self.clock.wait_while(lambda: self.world.kafka_down)
        self.members.append(worker := Worker(self.world, due_by))
        self.rebalance()
        return worker

    def crash(self, worker):
        def replace():
            self.clock.sleep(SESSION)
            self.members.remove(worker)
            self.join()

        if worker.alive and worker in self.members:
            worker.alive, self.world.model.may_repeat = False, True
            self.world.model.crashes += 1
            self.clock.spawn(replace)

    def leave(self, worker):
        """False if it has died, or is leaving already."""
        engine, deadline = worker.engine, self.clock.now + DRAIN
        if engine.stopping:
            return False
        engine.stop()
        self.clock.wait_while(lambda: worker.alive and engine.busy and self.clock.now < deadline)
        if worker.alive:
            self.world.model.may_repeat |= engine.busy
            engine.abandon(self.clock.now)
            worker.stir()
            self.clock.sleep(0.5)
            self.clock.wait_while(lambda: self.world.kafka_down or self._rebalancing)
        if not worker.alive:
            return False
        self._give_up([worker])
        worker.alive = False
        self.members.remove(worker)
        return True

    def rebalance(self):
        self.clock.wait_while(lambda: self._rebalancing)
        self._rebalancing = True
        for worker in self.members:
            worker.engine.revoke(worker.engine.intake.owned())
        deadline = self.clock.now + REVOKE_WAIT
        self.clock.wait_while(lambda: self.clock.now < deadline and self._any_busy(), 0.05)
        self.clock.wait_while(lambda: self.world.kafka_down)
        self._give_up(living := [worker for worker in self.members if worker.alive])
        names = self.world.cluster.work_partitions()
        self.world.random.shuffle(names)
        for index, worker in enumerate(living):
            worker.driver.assign(names[index :: len(living)], self.clock.now)
            worker.engine.queues.retune(rate_share=1 / len(living))
            worker.stir()
        self._rebalancing = False

    def _any_busy(self):
        return any(worker.alive and worker.engine.busy for worker in self.members)

    def _give_up(self, workers):
        for worker in workers:
            self.world.model.may_repeat |= worker.engine.busy
            worker.driver.commit(self.clock.now, leaving=True)
