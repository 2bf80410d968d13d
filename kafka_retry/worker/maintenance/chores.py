"""The maintenance thread, and what the loop hands it."""

import threading
import time
from queue import SimpleQueue
from typing import NamedTuple

lazy from sqlalchemy import Engine as Database

from kafka_retry.core.control import BREAKERS, SWEPT, Entry
from kafka_retry.core.offsets import Name
from kafka_retry.handlers.handler import Handler
from kafka_retry.kafka import clients, topics
from kafka_retry.kafka.cluster import Cluster, KafkaCluster, connect
from kafka_retry.kafka.control import read_control
from kafka_retry.observe.logs import Throttled
from kafka_retry.worker.engine.engine import Engine
from kafka_retry.worker.maintenance.gauges import Gauges, View
from kafka_retry.worker.maintenance.prune import MARKER_MARGIN, close_cancelled, prune
from kafka_retry.worker.maintenance.reports import Report
from kafka_retry.worker.maintenance.sweep import sweep
from kafka_retry.worker.maintenance.trim import Trimmer, find_unseen
from kafka_retry.worker.recovery.truncation import Questions

_INTERVAL = 2.0
_SLOW_INTERVAL = 30.0


class _Snapshot(NamedTuple):
    views: dict[Name, View]
    broker_now: float
    breakers: list[tuple[str, str]]
    cancels_heard: int
    handlers: list[Handler]
    swept: Entry | None


class Maintenance:
    def __init__(
        self, cluster: Cluster, engine: Engine, configs: topics.Configs, database: Database | None
    ) -> None:
        self._settings, self._engine, self._database = cluster.settings, engine, database
        self.trimmer = Trimmer(self._settings.trim)
        self._gauges = Gauges(configs)
        self._plans = topics.in_use(self._settings, *configs)
        self._leaderless: set[Name] = set()
        self._topic_missing = self._closing = False
        self._all_partitions = len(cluster.work_partitions())
        self._rate_share = 0.0
        self._cancels_heard = self._looks_left = 0
        self._look_at = 0.0
        self._breakers = Report(BREAKERS)
        self._next_at = 0.0
        self._recount_at = self._prune_at = time.monotonic() + _SLOW_INTERVAL
        self._work: SimpleQueue[tuple[Questions, _Snapshot | None] | None] = SimpleQueue()
        self._log = Throttled(60)
        self._thread = threading.Thread(target=self._serve, name="kafka-retry-chores", daemon=True)
        self._thread.start()

    def share_rates(self) -> None:
        """A group's rate limit is split as its partitions are."""
        share = min(len(self._engine.intake.owned()) / self._all_partitions, 1)
        if share != self._rate_share:
            self._rate_share = share
            self._engine.queues.retune(rate_share=share)

    def offer(self, in_a_hurry: bool) -> None:
        """Called by the loop on every turn; now and then it takes a copy of what it needs.

        In a hurry, checkpoints are looked up at once, since the worker is waiting to exit.
        """
        engine = self._engine
        if not self._work.empty():
            return
        if (tick := time.monotonic()) >= self._next_at:
            self._next_at, now = tick + _INTERVAL, time.time()
            self.share_rates()
            views = {p.name: View.of(p, now) for p in engine.intake.owned()}
            breakers = engine.queues.open_breakers()
            snapshot = _Snapshot(
                views,
                now + engine.intake.skew,
                breakers,
                engine.cancels_heard,
                engine.queues.handlers(),
                engine.control.all(SWEPT).get(()),
            )
            self._work.put((engine.truncation.ask(), snapshot))
        elif in_a_hurry and (questions := engine.truncation.ask()):
            self._work.put((questions, None))

    def topic_is_missing(self) -> None:
        self._topic_missing = True

    def close(self) -> None:
        """Trim once more, or a worker that only ever runs briefly never would."""
        self._work.put(None)
        self._thread.join(2)
        self._closing = True

    def _serve(self) -> None:
        """After any trouble, with a new client: an old one does not look for new leaders."""
        while not self._closing:
            try:
                with connect(self._settings, "workers") as cluster:
                    self._leaderless = cluster.leaderless()
                    while work := self._work.get():
                        self._do_chores(cluster, *work)
                    self._closing = True
                    self._breakers.update(cluster, [])
                    self._trim(cluster, is_last=True)
            except Exception as error:
                self._log.warning("maintenance failed for now: %s", clients.describe(error))
                time.sleep(_INTERVAL / 2)

    def _do_chores(self, cluster: KafkaCluster, asked: Questions, seen: _Snapshot | None) -> None:
        cluster.admin.poll(0)
        if self._topic_missing:
            self._topic_missing = False
            topics.create_missing(cluster.admin, self._settings, plans=self._plans)
        if self._leaderless:
            self._leaderless = cluster.leaderless()
            asked = {p: each for p, each in asked.items() if p.name not in self._leaderless}
        unseen = find_unseen(cluster, {partition.name: each for partition, each in asked.items()})
        for partition, each in asked.items():
            self._engine.truncation.answer(partition, each, unseen.get(partition.name, range(0)))
        if not seen:
            return
        self._trim(cluster, is_last=False)
        self._breakers.update(cluster, seen.breakers)
        views = {name: each for name, each in seen.views.items() if name not in self._leaderless}
        self._gauges.update(cluster, views, seen.broker_now)
        if (tick := time.monotonic()) >= self._recount_at:
            self._recount_at = tick + _SLOW_INTERVAL
            self._all_partitions = len(cluster.work_partitions())
        if (self._settings.topics.inbox, 0) in seen.views:  # so that just one worker does these
            self._close_cancelled(cluster, seen)
            if tick >= self._prune_at:
                self._prune_at = tick + MARKER_MARGIN
                prune(cluster, seen.handlers, seen.broker_now, self._database)
            if not seen.swept or seen.broker_now >= seen.swept.at + self._settings.sweep_interval:
                sweep(cluster, not seen.swept, seen.broker_now)

    def _trim(self, cluster: KafkaCluster, is_last: bool) -> None:
        self.trimmer.trim(cluster, self._leaderless)
        self.trimmer.spare(cluster, is_last)

    def _close_cancelled(self, cluster: Cluster, seen: _Snapshot) -> None:
        """Twice after each cancel, since a task may have been dying just as it came."""
        if seen.cancels_heard != self._cancels_heard:
            self._cancels_heard, self._looks_left = seen.cancels_heard, 2
        if self._looks_left and (began := time.monotonic()) >= self._look_at:
            control = read_control(cluster)
            self._looks_left -= close_cancelled(cluster, control, seen.handlers, self._database)
            # It reads every dead letter, which may take a fifth of the time at most.
            self._look_at = time.monotonic() + 4 * (time.monotonic() - began)
