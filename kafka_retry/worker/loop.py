"""The worker: one thread that connects the engine to Kafka, the executors and the clock."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import ExitStack
from math import floor, inf
from queue import SimpleQueue

from kafka_retry.calling.sender import Sender
from kafka_retry.core.control import TOPICS
from kafka_retry.core.errors import ConfigError
from kafka_retry.handlers.handler import Handler
from kafka_retry.kafka import control, topic_checks, topics
from kafka_retry.kafka.cluster import connect
from kafka_retry.kafka.registry import unframer
from kafka_retry.observe.logs import log
from kafka_retry.observe.server import Probes
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import Change
from kafka_retry.worker.consuming import Consuming
from kafka_retry.worker.declarations import declarations
from kafka_retry.worker.engine.engine import Engine
from kafka_retry.worker.execute.coroutines import Coroutines
from kafka_retry.worker.execute.done import STALL, Done
from kafka_retry.worker.execute.threads import Threads
from kafka_retry.worker.kafka.backlog import BacklogReaders
from kafka_retry.worker.kafka.committer import COMMIT_AFTER, TierCommitter
from kafka_retry.worker.kafka.consumer import TierConsumer
from kafka_retry.worker.kafka.member import Seat
from kafka_retry.worker.kafka.producer import WorkerProducer
from kafka_retry.worker.maintenance.chores import Maintenance
from kafka_retry.worker.sources import check_none_stranded, describe_sources
lazy from kafka_retry.worker.execute.key_table import KeyTable

# The loop can wait on the consumer or on the executors, but not on both. So while attempts are
# running it looks at each in turn, less often the longer nothing has happened.
_SHORTEST_GLANCE, _LONGEST_GLANCE = 0.003, 0.02
_ANXIOUS_GLANCE = 0.001  # while attempts wait for the answer to a commit
_STOCKED_GLANCE = 0.004  # with many records queued, whose threads ring before they run out
_IDLE_WAIT = 0.1
_LAST_WRITES = 2.0  # after the drain, so that what has finished is not repeated
# Under the newer group protocol: three heartbeats, and longer than a dead member's session.
_SPARE_AFTER, _SPARE_ONCE_AFTER = 15.0, 60.0
_SWEEP_INTERVAL = 0.05
_POLL_INTERVAL = 0.25  # even with no room, to stay in the group
# After a stall, for the group to say whether another worker has run all that we had fetched.
_NEWS_WAIT = 1.0


class Worker:
    def __init__(
        self,
        settings: Settings,
        handlers: Mapping[str, Handler],
        once: bool = False,
        loop: asyncio.AbstractEventLoop | None = None,
        seat: Seat | None = None,
    ) -> None:
        """`async` handlers run on `loop`, or else on one of its own."""
        self.settings, self._handlers, self._once = settings, handlers, once
        due_by, unframe = time.time() if once else inf, unframer(settings, wait=False)
        self._engine = Engine(settings, handlers, due_by=due_by, unframe=unframe)
        self._done = Done()
        self._orders: SimpleQueue[list[Change] | float] = SimpleQueue()
        self._sender = Sender(settings.model_copy(update={"follow_control": False}), {})
        self._key_table: KeyTable | None = None
        self._consuming: Consuming | None = None
        self._threads = Threads(self._done, self._sender)
        self._coroutines = Coroutines(self._done, self._sender, loop)
        self._seat = seat
        self._has_new_topics = False
        self._stop_by = inf
        self._sweep_at = self._polled_at = self._stirred_at = self._starts_at = 0.0

    def run(self) -> int:
        """Work until stopped, or with `once` until nothing is due. Returns the attempts made."""
        with ExitStack() as stack:
            self._connect(stack)
            while not self._finished():
                self._turn()
            self._write_last()
        return self._engine.outcomes.attempts

    def stop(self) -> None:
        """Drain and leave the group. Any thread or signal handler may call this."""
        self._stop_by = min(self._stop_by, time.monotonic() + self.settings.drain)

    @property
    def probes(self) -> Probes:
        """Ready means in the group, even with no partitions, so a spare one stalls no rollout."""
        return Probes(self._why_stuck, self._why_not_ready)

    def _why_not_ready(self) -> str:
        has_turned = bool(self._polled_at)  # and so has a consumer
        return "" if has_turned and self._consumer.has_joined else "not in the group yet"

    def _why_stuck(self) -> str:
        """Never because Kafka is down: no call to it blocks for this long."""
        long_ago = time.monotonic() - self.settings.stuck_after
        if self._sweep_at and self._sweep_at < long_ago:
            return "the worker's loop is stuck"
        if self._coroutines.unanswered_since < long_ago:
            return "an async handler is blocking the event loop"
        if names := self._engine.queues.exhausted():
            return f"hung attempts have every slot of {', '.join(names)}"
        return ""

    def _connect(self, stack: ExitStack) -> None:
        settings, engine = self.settings, self._engine
        stack.callback(self._sender.close)
        with connect(settings, "workers") as cluster:
            has_leases = any(handler.is_leased for handler in self._handlers.values())
            plans = topics.in_use(settings, settings.topics.leases * has_leases)
            topics.create_missing(cluster.admin, settings, plans=plans)
            configs = topics.read_configs(cluster.admin, settings)
            problems = list(topic_checks.check(cluster.admin, configs, settings))
            for problem in problems:
                if problem.loses_tasks:
                    raise ConfigError(str(problem))
            for problem in {each.text: each for each in problems}.values():
                log.warning("%s (`kafka-retry topics check` lists all)", problem)
            engine.control.is_complete_until(time.time())
            changes, offset = control.read_changes(cluster)
            engine.obey(changes, time.time())
            is_new_group = not control.check_group(engine.control, settings)
            handlers = self._handlers.values()
            sources = describe_sources(settings, handlers, engine.control, cluster.topic_sizes())
            check_none_stranded(settings, engine.control, sources)
            if any(handler.unique or handler.is_ordered for handler in handlers):
                self._key_table = KeyTable(settings, engine, self._done.ring)
                stack.callback(self._key_table.close)
            on_fresh = self._orders.put if any(handler.unique for handler in handlers) else None
            database = self._key_table.database if self._key_table else None
            self._follower = control.Follower(
                settings, "workers", self._orders.put, offset, on_fresh
            )
            stack.callback(self._follower.close)
            self._maintenance = Maintenance(cluster, engine, configs, database)
            stack.callback(self._maintenance.close)
            self._producer = WorkerProducer(settings, engine, self._maintenance.topic_is_missing)
            stack.callback(self._producer.close)
            declared = declarations(settings, self._handlers, engine.control, sources)
            self._producer.announce(list(declared))
        self._backlog = BacklogReaders(settings, engine)
        stack.callback(self._backlog.close)
        stack.callback(self._threads.close)
        stack.callback(self._coroutines.close)
        spare_after = _SPARE_ONCE_AFTER if self._once else _SPARE_AFTER
        self._committer = TierCommitter(
            settings.namespace, engine, self._maintenance.trimmer.on_stored
        )
        self._consumer = TierConsumer(
            settings, engine, self._pump, self._committer, spare_after, is_new_group, self._seat
        )
        stack.callback(self._consumer.leave)
        if sources:
            self._consuming = Consuming(
                settings,
                engine,
                sources,
                self._pump,
                self._done.ring,
                spare_after,
                self._seat,
                stack,
            )

    def _finished(self) -> bool:
        engine = self._engine
        if self._stop_by == inf:
            if not (self._once and self._consumer.is_member):
                return False
            return (not self._consuming or self._consuming.is_settled) and engine.all_due_done()
        # What ends in the middle of a rebalance can be committed only after it.
        uncommitted = not self._consumer.is_member and self._committer.is_behind()
        drained = engine.stopping and not (engine.busy or uncommitted)
        return (drained and self._commit_last()) or time.monotonic() >= self._stop_by

    def _commit_last(self) -> bool:
        return self._consumer.commit_last() and (
            not self._consuming or self._consuming.commit_last()
        )

    def _write_last(self) -> None:
        self._engine.abandon(time.time())
        deadline = time.monotonic() + _LAST_WRITES
        while self._engine.is_writing and time.monotonic() < deadline:
            self._turn()

    def _turn(self) -> None:
        engine, consumer = self._engine, self._consumer
        now, tick = time.time(), time.monotonic()
        if self._polled_at and tick - self._polled_at > STALL:
            engine.doubt_all(now)
            self._done.allowance, self._starts_at = 0, tick + _NEWS_WAIT
        if self._has_new_topics:
            self._has_new_topics = False
            consumer.look_for_topics()
        consumer.steer(now)
        wait = max(engine.next_event(now) - now, 0.0)
        wants_backlog, any_came = self._backlog.fetch()
        if engine.has_room() or engine.stopping or tick - self._polled_at >= _POLL_INTERVAL:
            self._polled_at = tick
            # The consumer waits in whole milliseconds; `_pump` waits out the rest.
            is_idle = not (engine.busy or wants_backlog or self._consuming)
            idle_wait = floor(min(wait, _IDLE_WAIT) * 1000) / 1000 if is_idle else 0.0
            any_came |= consumer.fetch(idle_wait)
            wait = 0.0 if idle_wait else wait
        any_task_came = any_came
        if (self._consuming and self._consuming.turn(now)) or any_came:
            self._stirred_at, wait = tick, 0.0
        if consumer.rebalanced:
            self._maintenance.share_rates()
        glance = min(max((tick - self._stirred_at) / 20, _SHORTEST_GLANCE), _LONGEST_GLANCE)
        if self._consuming and self._consuming.is_stocked and not any_task_came:
            wait, glance = max(engine.next_event(now) - now, 0.0), max(glance, _STOCKED_GLANCE)
        if self._done.allowance < COMMIT_AFTER or engine.poison.awaiting:
            glance = min(glance, _ANXIOUS_GLANCE)
        self._pump(min(wait, glance))
        self._follower.check()
        engine.recover(now)
        consumer.commit()
        self._maintenance.offer(in_a_hurry=self._once)

    def _pump(self, wait: float) -> None:
        """Start what is due, wait a little for attempts to end, and write what follows."""
        engine, now = self._engine, time.time()
        if self._stop_by < inf and not engine.stopping:
            log.info("stopping: waiting up to %g s for running attempts", self.settings.drain)
            engine.stop()
        while not self._orders.empty():
            if isinstance(order := self._orders.get(), float):
                engine.control.is_complete_until(order)
            else:
                engine.obey(order, now)
                self._has_new_topics |= any(key == (TOPICS,) for key, _ in order)
        engine.fire(now)
        if self._key_table:
            self._key_table.check(engine.control)
            self._key_table.pump(now)
        if time.monotonic() >= self._starts_at:
            self._done.allowance = self._committer.allowance()
        for queue in engine.queues.active if self._done.allowance > 0 else ():
            if queue.can_start(now):
                (self._coroutines if queue.handler.is_async else self._threads).wake(queue)
        if ended := self._done.take(wait):
            self._stirred_at = time.monotonic()
        for entry in ended:
            engine.finish(*entry)
        for source, jobs in self._done.take_consumed():
            self._stirred_at = time.monotonic()
            source.succeeded(jobs, time.time())
        engine.turns.step(time.time())
        if (tick := time.monotonic()) >= self._sweep_at:
            self._sweep_at = tick + _SWEEP_INTERVAL
            self._coroutines.cancel(engine.sweep(time.time()))
            self._coroutines.ping()
            self._backlog.rest()
        self._producer.pump()
