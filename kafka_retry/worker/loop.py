"""The worker: one thread that connects the engine to Kafka, the executors and the clock."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import ExitStack
from math import floor, inf
from queue import SimpleQueue

from kafka_retry.app import RetryApp
from kafka_retry.core.control import HANDLER
from kafka_retry.core.errors import ConfigError
from kafka_retry.handlers.diagnostics import host
from kafka_retry.kafka import clients, control, topics
from kafka_retry.kafka.registry import unframer
from kafka_retry.observe.logs import log
from kafka_retry.observe.server import Probes
from kafka_retry.wire.entries import Change, put, remove
from kafka_retry.wire.records import Write
from kafka_retry.worker.attempts import Services
from kafka_retry.worker.audit import Audit
from kafka_retry.worker.commits import Commits
from kafka_retry.worker.engine import Engine
from kafka_retry.worker.executors import Coroutines, Done, Threads
from kafka_retry.worker.group import Member
from kafka_retry.worker.unique import Claims
from kafka_retry.worker.upkeep import Upkeep
from kafka_retry.worker.writer import Writer

# The loop can wait on the consumer or on the executors, but not on both. So while attempts are
# running it looks at each in turn, less often the longer nothing has happened.
_SHORTEST_GLANCE, _LONGEST_GLANCE = 0.001, 0.02
_IDLE_WAIT = 0.1
_LAST_WRITES = 2.0  # after the drain, so that what has finished is not repeated
_STALL = 5.0  # after which the group may have given our partitions to another worker
# Under the newer group protocol: three heartbeats, and longer than a dead member's session.
_SPARE_AFTER, _SPARE_ONCE_AFTER = 15.0, 60.0
_SWEEP_INTERVAL = 0.05
_POLL_INTERVAL = 0.25  # even with no room, to stay in the group


class Worker:
    def __init__(
        self, app: RetryApp, *, once: bool = False, loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        if not app.settings.enabled:
            raise ConfigError("kafka-retry is switched off by the setting `enabled`")
        if not app.handlers:
            raise ConfigError(f"the app {app.settings.namespace} has no handlers")
        app.check()
        self.settings = app.settings
        self._handlers, self._once = app.handlers, once
        self._engine = Engine(
            app.settings,
            app.handlers,
            due_by=time.time() if once else inf,
            unframe=unframer(app.settings, wait=False),
        )
        self._audit = Audit(app.settings.namespace, self._engine.intake)
        self._done = Done()
        self._orders: SimpleQueue[list[Change] | float] = SimpleQueue()
        claims = Claims(app.settings, self._engine.control, self._engine.intake)
        self._claims = claims if any(handler.unique for handler in app.handlers.values()) else None
        services = Services(app.sender, claims)
        self._threads = Threads(self._done, services)
        self._coroutines = Coroutines(self._done, services, loop)
        self._stop_by = inf
        self._has_joined = False
        self._sweep_at = self._polled_at = self._stirred_at = 0.0

    def run(self) -> int:
        """Work until stopped, or with `once` until nothing is due. Returns the attempts made."""
        with ExitStack() as stack:
            self._connect(stack)
            while not self._finished():
                self._turn()
            self._write_last()
        return self._engine.endings.attempts

    def stop(self) -> None:
        """Drain and leave the group. Any thread or signal handler may call this."""
        self._stop_by = min(self._stop_by, time.monotonic() + self.settings.drain)

    @property
    def probes(self) -> Probes:
        """Ready means in the group, even with no partitions, so a spare one stalls no rollout."""
        return Probes(self._why_stuck, lambda: "" if self._has_joined else "not in the group yet")

    def _why_stuck(self) -> str:
        """Never because Kafka is down: no call to it blocks for this long."""
        long_ago = time.monotonic() - self.settings.stuck_after
        if self._sweep_at and self._sweep_at < long_ago:
            return "the worker's loop is stuck"
        if self._coroutines.unanswered_since < long_ago:
            return "an async handler is blocking the event loop"
        if names := self._engine.lines.exhausted():
            return f"hung attempts have every slot of {', '.join(names)}"
        return ""

    def _connect(self, stack: ExitStack) -> None:
        settings, engine = self.settings, self._engine
        if self._claims:
            self._claims.prepare()
        with clients.admin(settings) as admin:
            topics.create_missing(admin, settings)
            configs = topics.read_configs(admin, settings)
            for problem in topics.check(configs, settings):
                if problem.loses_tasks:
                    raise ConfigError(str(problem))
                log.warning("%s", problem)
            engine.control.fresh_at = time.time()
            changes, offset = control.read_changes(admin, settings, "workers")
            engine.obey(changes, time.time())
            engine.handover.worked_before = control.check_group(engine.control, settings)
            on_fresh = self._orders.put if self._claims else None
            follower = control.Follower(settings, "workers", self._orders.put, offset, on_fresh)
            stack.callback(follower.close)
            self._upkeep = Upkeep(admin, settings, configs, self._audit, self._claims)
            stack.callback(self._upkeep.close)
            self._writer = Writer(settings, self._engine, self._upkeep.topic_is_missing)
            stack.callback(self._writer.close)
            self._writer.announce([control.group_claim(settings, host()), *self._declarations()])
        stack.callback(self._threads.close)
        stack.callback(self._coroutines.close)
        spare_after = _SPARE_ONCE_AFTER if self._once else _SPARE_AFTER
        commits = Commits(settings.namespace, engine, self._upkeep.committed)
        self._member = Member(settings, engine, self._pump, commits, spare_after)
        stack.callback(self._member.leave)

    def _declarations(self) -> Iterator[Write]:
        """Of the handlers that are new, changed or gone since a worker last started."""
        known, names = self._engine.control.all(HANDLER), self.settings.topics
        for name, handler in self._handlers.items():
            declared = handler.declaration(self.settings)
            if (name,) not in known or known[name,].value != declared:
                yield put(names, (HANDLER, name), declared, host())
        yield from (remove(names, (HANDLER, *key)) for key in known if key[0] not in self._handlers)

    def _finished(self) -> bool:
        engine = self._engine
        if self._stop_by == inf:
            joined = self._once and self._member.joined
            return joined and engine.all_due_done() and not self._audit.ask()
        # What ends in the middle of a rebalance can be committed only after it.
        uncommitted = not self._member.joined and any(
            p.changed for p in engine.intake.partitions.values()
        )
        drained = engine.stopping and not (engine.busy or uncommitted)
        return drained or time.monotonic() >= self._stop_by

    def _write_last(self) -> None:
        self._engine.abandon(time.time())
        deadline = time.monotonic() + _LAST_WRITES
        while self._engine.outbound.unacknowledged_bytes and time.monotonic() < deadline:
            self._turn()

    def _turn(self) -> None:
        engine, member = self._engine, self._member
        now, tick = time.time(), time.monotonic()
        if tick - self._polled_at > _STALL:
            for partition in engine.intake.owned():
                engine.handover.doubt(partition, now)
        member.steer(now)
        wait = max(engine.next_event(now) - now, 0.0)
        if engine.has_room(now) or tick - self._polled_at >= _POLL_INTERVAL:
            self._polled_at = tick
            # The consumer waits in whole milliseconds; `_pump` waits out the rest.
            idle_wait = 0.0 if engine.busy else floor(min(wait, _IDLE_WAIT) * 1000) / 1000
            if member.fetch(idle_wait):
                self._stirred_at, wait = tick, 0.0
            elif idle_wait:
                wait = 0.0
        if member.rebalanced:
            self._upkeep.share_rates(engine)
        self._has_joined |= member.joined
        glance = min(max((tick - self._stirred_at) / 20, _SHORTEST_GLANCE), _LONGEST_GLANCE)
        self._pump(min(wait, glance))
        if engine.watch.needs_steps:
            engine.watch.step(engine.intake.owned(), now)
        self._audit.apply(now)
        member.commit()
        self._upkeep.offer(engine, in_a_hurry=self._once and bool(self._audit.ask()))

    def _pump(self, wait: float) -> None:
        """Start what is due, wait a little for attempts to end, and write what follows."""
        engine, now = self._engine, time.time()
        if self._stop_by < inf and not engine.stopping:
            log.info("stopping: waiting up to %g s for running attempts", self.settings.drain)
            engine.stop()
        while not self._orders.empty():
            if isinstance(order := self._orders.get(), float):
                engine.control.fresh_at = order
            else:
                engine.obey(order, now)
        engine.fire(now)
        for line in engine.lines.active:
            if line.can_start(now):
                (self._coroutines if line.handler.is_async else self._threads).wake(line)
        if ended := self._done.take(wait):
            self._stirred_at = time.monotonic()
        for entry in ended:
            engine.finish(*entry)
        if (tick := time.monotonic()) >= self._sweep_at:
            self._sweep_at = tick + _SWEEP_INTERVAL
            self._coroutines.cancel(engine.sweep(time.time()))
            self._coroutines.ping()
        self._writer.pump()
