"""Workers around real engines, and the consumer group that shares partitions among them."""

from collections import deque
from contextvars import Context
from math import inf
from random import Random

from kafka_retry.db import blinding, keys, order
from kafka_retry.testing.driver import MemoryDriver
from kafka_retry.wire.codec import decode
from kafka_retry.worker.declarations import declarations
from kafka_retry.worker.engine.engine import Engine
from kafka_retry.worker.execute.attempt import attempt
from kafka_retry.worker.maintenance.prune import close_cancelled, prune
from kafka_retry.worker.sources import describe_sources
from tests.simulation.model import DELAYS
from tests.simulation.topic import TOPIC

SESSION = 6.0
REVOKE_WAIT = 2.0
DRAIN = 10.0
TIME_TO_RENEW = 3.0


class Worker:
    def __init__(self, world, due_by=inf):
        self.world, self.clock, self.random = world, world.scheduler, world.random
        self.died_at, self.thaws_at, self._freezes = inf, 0.0, []
        self.app, _ = world.new_app(world.publisher_of_workers, renamed=world.deploying)
        self._handlers = self.app._runtime.handlers
        seeded = Random(self.random.random())
        self.engine = Engine(self.app.settings, self._handlers, due_by=due_by, random=seeded)
        self.driver = MemoryDriver(self.engine, world.cluster)
        self._cancels_heard, self._blind = 0, blinding.blinder(world.database, world.settings)
        self._in_flight = {}  # by topic, since only the writes to one topic keep their order
        self._commit_at = self._obey_at = 0.0
        self.driver.obey(self.clock.now)
        control = self.engine.control
        sources = describe_sources(world.settings, self._handlers.values(), control, {})
        world.cluster.append(declarations(world.settings, self._handlers, control, sources))
        for name, declared in sources.items():
            self.driver.consume(name, declared)
        self._loop = self.clock.spawn(self._serve, host=self)
        self.clock.spawn(self._maintain, host=self)

    alive = property(lambda self: self.died_at == inf)
    is_frozen = property(lambda self: self.thaws_at > self.clock.now)

    def freeze(self, seconds):
        self.thaws_at = self.clock.now + seconds
        self._freezes.append(self.clock.now)

    def froze_during(self, start, end):
        return any(start <= at < end for at in self._freezes)

    def stir(self):
        self.clock.wake(self._loop, self.random.uniform(0.001, 0.05))

    def die_of_poison(self, after):
        self.world.group.crash(self)
        world, now = self.world, self.clock.now
        pauses = len(world.model.pauses) + len(world.topic.pauses if world.topic else ())
        # Where its lease runs out before it strikes, other workers start its next attempts.
        outlives_lease = world.workers > 1 and any(
            task.is_poison and task.plan[0][0] > task.handler.window for task in world.model.tasks
        )
        copies = world.workers * (len(DELAYS) + 1 if outlives_lease else 1)
        self.clock.spawn(world.model.poison_struck, copies, pauses, now - after, now)

    def _serve(self):
        engine, driver, is_idle = self.engine, self.driver, False
        while True:
            now, any_read = self.clock.now, False
            if not self.world.kafka_down:
                if now >= self._obey_at:
                    self._obey_at = now + self.random.choice([0, 0, 0.3])
                    driver.obey(now)
                    engine.control.is_complete_until(now)
                any_read = driver.read(now, most=self.random.choice([2, 50]))
                for topics in driver.topics:
                    any_read |= topics.read(now, most=self.random.choice([2, 50]))
                for partition, asked in engine.truncation.ask().items():
                    engine.truncation.answer(partition, asked, range(0))
            engine.fire(now)
            engine.sweep(now)
            engine.recover(now)
            engine.turns.step(now)
            self._send()
            if batch := engine.keys.next_batch(now):
                self.clock.spawn(self._ask, self._apply_keys, batch, engine.key_answers, host=self)
            if batch := engine.order.next_batch(now):
                self.clock.spawn(self._ask, self._apply_order, batch, engine.order, host=self)
            if engine.cancels_heard != self._cancels_heard and self._does_the_chores():
                self._cancels_heard = engine.cancels_heard
                self.clock.spawn(self._close_cancelled, host=self)
            may_commit = self in self.world.group.members and not self.world.kafka_down
            if (now >= self._commit_at or engine.poison.awaiting or is_idle) and may_commit:
                self._commit_at = now + 0.5
                driver.commit(now)
                for topics in driver.topics:
                    any_read |= topics.commit(topics.source.owned(), now)
            for queue, job in driver.start(now):
                self.clock.spawn(self._attempt, queue, job, host=self)
            is_idle = not (engine.busy or now < self._obey_at or self.world.kafka_down)
            soonest = min(engine.next_event(now), engine.order.next_at())
            pause = min(soonest - now, 5 if is_idle else 0.3)
            self.clock.sleep(0.005 if any_read else max(pause, 0.001))

    def _attempt(self, queue, job):
        result = Context().run(attempt, queue.handler, job, self.app._runtime.sender)
        queue.done(job)
        self.engine.finish(queue, job, result, self.clock.now)
        self.stir()

    def _send(self):
        for write, job in self.engine.outbound.take():
            if write.topic == self.world.settings.topics.dlt and write.value:
                event = decode(write.value)  # its key goes on, even if a crash loses this write
                self.world.deaths[event["task_id"]].append(event["at"])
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

    def _ask(self, apply, batch, asker):
        """A database that is down may hang, or refuse. As it goes down, it may lose an answer."""
        world, answers = self.world, None
        self.clock.sleep(self.random.choice([0.002, 0.05]))
        if not (world.database_down and self.random.random() < 0.7):
            self.clock.wait_while(lambda: world.database_down)
            answers = apply(batch)
            if apply == self._apply_order and world.loses_answers and self.random.random() < 0.1:
                answers, world.model.may_repeat = None, True
        self.clock.sleep(0.002 if answers else 0.5)
        asker.take_in(answers, self.clock.now)
        self.stir()

    def _apply_keys(self, batch):
        world = self.world
        return keys.apply(world.database, "simulation", batch, self.clock.now, self._blind)

    def _apply_order(self, batch):
        world, now = self.world, self.clock.now
        trusts_expiry = now >= world.database_back_at + TIME_TO_RENEW
        return order.apply(world.database, world.settings, batch, now, trusts_expiry)

    def _does_the_chores(self):
        return any(
            p.name == (self.world.settings.topics.inbox, 0) for p in self.engine.intake.owned()
        )

    def _close_cancelled(self):
        world, handlers, looks = self.world, self.engine.queues.handlers(), 0
        while looks < 2:
            self.clock.sleep(2)
            self.clock.wait_while(lambda: world.topic and world.database_down)
            looks += close_cancelled(world.remote, self.engine.control, handlers, world.database)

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

    is_stable = property(lambda self: not self._rebalancing)

    def join(self, due_by=inf):
        self.clock.wait_while(lambda: self.world.kafka_down)
        self.members.append(worker := Worker(self.world, due_by))
        self.rebalance()
        return worker

    def crash(self, worker):
        def replace():
            self.clock.sleep(SESSION)
            self._drop(worker)
            self.join()

        if worker.alive:
            worker.died_at, self.world.model.may_repeat = self.clock.now, True
            self.world.model.crashes += 1
            self.clock.spawn(replace)

    def freeze(self, worker, seconds):
        """If that outlasts its session it wakes as a zombie, and soon learns of it."""
        self.world.model.may_repeat = self.world.has_frozen = True
        worker.freeze(seconds)
        if seconds < SESSION:
            return
        self.clock.sleep(SESSION)
        self._drop(worker)
        self.rebalance()
        self.clock.wait_while(lambda: worker.is_frozen)
        self.clock.sleep(self.world.random.choice([0.01, 1]))
        worker.engine.revoke(worker.engine.intake.owned())
        for source in worker.engine.sources:
            source.give_up(partitions := source.owned())
            source.block_running(partitions, self.clock.now)
            source.lose(partitions)
        self.members.append(worker)
        if worker.alive:
            self.rebalance()

    def leave(self, worker):
        """False if it has died, or is leaving already."""
        engine, deadline = worker.engine, self.clock.now + DRAIN
        if engine.stopping or worker.is_frozen or worker.thaws_at:
            return False
        engine.stop()
        self.clock.wait_while(lambda: worker.alive and engine.busy and self.clock.now < deadline)
        if worker.alive:
            self.world.model.may_repeat |= engine.busy
            engine.abandon(self.clock.now)
            worker.stir()
            self.clock.sleep(0.5)
            self.clock.wait_while(lambda: self.world.kafka_down or self._rebalancing)
        self._give_up_topics([worker], 0, REVOKE_WAIT)
        if not worker.alive:
            return False
        self._give_up([worker])
        worker.died_at = self.clock.now
        self._drop(worker)
        return True

    def rebalance(self):
        self.clock.wait_while(lambda: self._rebalancing)
        self._rebalancing = True
        self.clock.wait_while(lambda: any(worker.is_frozen for worker in self.members))
        self._give_up_topics(list(self.members), REVOKE_WAIT, 60)
        for worker in self.members:
            worker.engine.revoke(worker.engine.intake.owned())
        deadline = self.clock.now + REVOKE_WAIT
        self.clock.wait_while(lambda: self.clock.now < deadline and self._any_busy(), 0.05)
        self.clock.wait_while(lambda: self.world.kafka_down)
        self._give_up(living := [worker for worker in self.members if worker.alive])
        names = self.world.cluster.work_partitions()
        self.world.random.shuffle(names)
        self.world.random.shuffle(theirs := self.world.cluster.partitions(TOPIC))
        for index, worker in enumerate(living):
            worker.driver.assign(names[index :: len(living)], self.clock.now)
            for topics in worker.driver.topics:
                topics.assign(theirs[index :: len(living)], self.clock.now)
            worker.engine.queues.retune(rate_share=1 / len(living))
            worker.stir()
        self._rebalancing = False

    def _drop(self, worker):
        self.members = [each for each in self.members if each is not worker]

    def _give_up_topics(self, workers, wait, patience):
        """As a topic's consumer does when its partitions are revoked."""

        def wait_while(is_busy, seconds):
            deadline = self.clock.now + seconds
            self.clock.wait_while(
                lambda: self.clock.now < deadline and any(is_busy(*each) for each in living()), 0.05
            )

        def living():
            return [(topics, partitions) for worker, topics, partitions in held if worker.alive]

        held = [(w, each, each.source.owned()) for w in workers for each in w.driver.topics]
        for topics, partitions in living():
            topics.source.give_up(partitions)
        wait_while(lambda _, partitions: any(p.offsets.taken for p in partitions), wait)
        for topics, partitions in living():
            topics.source.block_running(partitions, self.clock.now)
        for worker in workers if held else ():
            worker.stir()
        wait_while(lambda topics, partitions: topics.source.has_unblocked(partitions), patience)
        self.clock.wait_while(lambda: held and self.world.kafka_down)
        for topics, partitions in living():
            self.world.model.may_repeat |= any(each.offsets.taken for each in partitions)
            topics.commit(partitions, self.clock.now, leaving=True)
            topics.source.lose(partitions)

    def _any_busy(self):
        return any(worker.alive and worker.engine.busy for worker in self.members)

    def _give_up(self, workers):
        for worker in workers:
            self.world.model.may_repeat |= worker.engine.busy
            worker.driver.commit(self.clock.now, leaving=True)
