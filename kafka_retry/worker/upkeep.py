"""Slow chores, on their own thread: auditing, trimming, pruning, and measuring the backlog."""

import threading
import time
from dataclasses import dataclass
from queue import SimpleQueue
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from kafka_retry.core.control import BREAKERS
from kafka_retry.handlers.diagnostics import host
from kafka_retry.kafka import clients, groups, topics
from kafka_retry.kafka.groups import Name
from kafka_retry.kafka.publisher import KafkaPublisher, publish_all
from kafka_retry.observe.logs import Throttled, log
from kafka_retry.observe.metrics import BACKLOG, EXPIRY, OVERDUE_AGE, PARTITIONS
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import put, remove
from kafka_retry.worker.audit import Audit, Questions, find_unseen
from kafka_retry.worker.commits import Committed
from kafka_retry.worker.engine import Engine
from kafka_retry.worker.prune import FENCE_MARGIN, prune
from kafka_retry.worker.unique import Claims

_INTERVAL = 2.0
_SLOW_INTERVAL = 30.0
_REPORTED_BREAKERS = 1000
_TRIM_REFUSALS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.POLICY_VIOLATION,
    KafkaError._UNSUPPORTED_FEATURE,
)


@dataclass(frozen=True)
class _View:
    """A partition as the loop last saw it."""

    delay: float
    end: int
    taken: int
    taken_and_due: int
    unread: list[int]
    oldest_appended_at: float | None


class _Work(NamedTuple):
    views: dict[Name, _View]
    broker_now: float
    questions: Questions


class Upkeep:
    def __init__(
        self,
        admin: AdminClient,
        settings: Settings,
        configs: topics.Configs,
        audit: Audit,
        claims: Claims | None,
    ) -> None:
        self._audit, self._claims = audit, claims
        self.committed: dict[Name, Committed] = {}  # acknowledged, and not yet trimmed to
        self._settings = settings
        self._retention = {name: topics.retention_of(config) for name, config in configs.items()}
        self._may_trim = settings.trim
        self._trimmed: dict[Name, int] = {}
        self._measured: set[str] = set()
        self._topic_missing = self._closing = False
        self._all_partitions = self._count_partitions(admin)
        self._rate_share = 0.0
        self._publisher = KafkaPublisher(settings)
        self._breakers: list[tuple[str, str]] = []
        self._reported: list[tuple[str, str]] = []
        self._next_at = self._report_at = 0.0
        self._recount_at = self._prune_at = time.monotonic() + _SLOW_INTERVAL
        self._work: SimpleQueue[_Work | None] = SimpleQueue()
        self._log = Throttled(60)
        self._thread = threading.Thread(target=self._serve, name="kafka-retry-upkeep", daemon=True)
        self._thread.start()

    def share_rates(self, engine: Engine) -> None:
        """A group's rate limit is split as its partitions are."""
        share = min(len(engine.intake.owned()) / self._all_partitions, 1)
        if share != self._rate_share:
            self._rate_share = share
            engine.lines.retune(rate_share=share)

    def offer(self, engine: Engine, in_a_hurry: bool) -> None:
        """Called by the loop on every turn; now and then it takes a copy of what it needs."""
        if ((now := time.monotonic()) >= self._next_at or in_a_hurry) and self._work.empty():
            self._next_at, wall = now + _INTERVAL, time.time()
            self.share_rates(engine)
            self._breakers = engine.lines.open_breakers()[:_REPORTED_BREAKERS]
            views = {
                p.name: _View(
                    p.delay,
                    p.offsets.end,
                    len(p.offsets.taken),
                    sum(job.wake_at <= wall for job in p.offsets.taken.values()),
                    list(p.offsets.unread),
                    p.oldest_appended_at(),
                )
                for p in engine.intake.owned()
            }
            self._work.put(_Work(views, wall + engine.intake.skew, self._audit.ask()))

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
                with clients.admin(self._settings) as admin:
                    while self._do_chores(admin, self._work.get()):
                        pass
            except Exception as error:
                self._log.warning("upkeep failed for now: %s", clients.describe(error))
                time.sleep(_INTERVAL / 2)

    def _do_chores(self, admin: AdminClient, work: _Work | None) -> bool:
        self._closing = not work
        admin.poll(0)
        if self._topic_missing:
            self._topic_missing = False
            topics.create_missing(admin, self._settings)
        self._report_breakers(self._breakers if work else [])
        self._audit.answer(admin, work.questions if work else {})
        self._trim(admin)
        if work:
            self._measure(admin, work.views, work.broker_now)
            self._do_rare_chores(admin, work.views, work.broker_now)
        return not self._closing

    def _count_partitions(self, admin: AdminClient) -> int:
        return len(groups.partitions_of(admin, self._settings.topics.work_pattern))

    def _do_rare_chores(self, admin: AdminClient, views: dict[Name, _View], now: float) -> None:
        if (tick := time.monotonic()) >= self._recount_at:
            self._recount_at = tick + _SLOW_INTERVAL
            self._all_partitions = self._count_partitions(admin)
        if tick >= self._prune_at and (self._settings.topics.inbox, 0) in views:  # one worker does
            self._prune_at = tick + FENCE_MARGIN
            prune(admin, self._settings, self._publisher, now, self._claims)

    def _report_breakers(self, breakers: list[tuple[str, str]]) -> None:
        """For `status`. A report is renewed while it holds, so a dead worker's goes stale."""
        if breakers != self._reported or (breakers and time.monotonic() >= self._report_at):
            names, key = self._settings.topics, (BREAKERS, host())
            write = put(names, key, breakers, host()) if breakers else remove(names, key)
            publish_all(self._publisher, [write])
            self._reported, self._report_at = breakers, time.monotonic() + _SLOW_INTERVAL

    def _trim(self, admin: AdminClient) -> None:
        # Each commit is used once: an old one could cut into a topic that was made anew.
        commits = {name: self.committed.pop(name) for name in list(self.committed)}
        commits = {n: c for n, c in commits.items() if c.offset != self._trimmed.get(n, 0)}
        if not self._may_trim:
            return
        unseen = find_unseen(admin, {name: each.checkpoints for name, each in commits.items()})
        if not (
            moved := [TopicPartition(*n, c.offset) for n, c in commits.items() if n not in unseen]
        ):
            return
        answers = admin.delete_records(moved, request_timeout=clients.REQUEST_TIMEOUT)
        for tp, answer in answers.items():
            try:
                self._trimmed[tp.topic, tp.partition] = answer.result().low_watermark
            except KafkaException as error:
                if error.args[0].code() not in _TRIM_REFUSALS:
                    raise
                self._may_trim = False
                log.warning(
                    "settled records cannot be trimmed (%s); set `retention`, and trim=false",
                    clients.describe(error),
                )
                return

    def _measure(self, admin: AdminClient, views: dict[Name, _View], broker_now: float) -> None:
        """An unread record is overdue once it has spent its tier's delay there."""
        ends = groups.ends_of(admin, list(views))
        ready_by = {
            name: broker_now - view.delay
            for name, view in views.items()
            if view.delay and (view.unread or view.end < ends[name])
        }
        first_waiting = ends | groups.first_after(admin, ready_by, ends)
        PARTITIONS.labels(self._settings.namespace).set(len(views))
        self._measured |= {topic for topic, _ in views}
        for topic in self._measured:
            total = overdue = 0
            oldest = broker_now
            for name, view in views.items():
                if name[0] == topic:
                    edge = first_waiting[name]
                    total += view.taken + len(view.unread) + max(ends[name] - view.end, 0)
                    overdue += view.taken_and_due + max(edge - view.end, 0)
                    overdue += sum(offset < edge for offset in view.unread)
                    oldest = min(oldest, view.oldest_appended_at or oldest)
            labels, age = (self._settings.namespace, topic), broker_now - oldest
            BACKLOG.labels(*labels, "overdue").set(overdue)
            BACKLOG.labels(*labels, "waiting").set(max(total - overdue, 0))
            overdue_age = max(age - self._settings.topics.delay_of(topic), 0) if overdue else 0
            OVERDUE_AGE.labels(*labels).set(overdue_age)
            if retention := self._retention.get(topic):
                EXPIRY.labels(*labels).set(retention - age)
