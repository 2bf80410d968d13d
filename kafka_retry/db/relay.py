"""Moves the outbox to Kafka. A row is deleted only once the broker has acknowledged it."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

from confluent_kafka import KafkaError, KafkaException, Message
from sqlalchemy import ColumnElement, Engine, bindparam, delete, func, select, update

from kafka_retry.core.errors import Unavailable
from kafka_retry.db.database import connect, migrate, transaction
from kafka_retry.db.outbox import RECORD, write_in
from kafka_retry.db.tables import outbox
from kafka_retry.kafka import clients, topics
from kafka_retry.kafka.channel import produce
from kafka_retry.observe.logs import Throttled, log
from kafka_retry.observe.metrics import ERRORS, RELAYED
from kafka_retry.settings import Settings
from kafka_retry.wire.headers import DUE_AT, SENT_AT, read_time, write_time
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write

_BATCH_ROWS = 5000
_BATCH_BYTES = 16 * 1024 * 1024
_DELIVERY_TIMEOUT = 10.0
_RESERVED_FOR = (
    2 * _DELIVERY_TIMEOUT
)  # after which a dead relay's rows, and refused ones, are tried again
_IDLE_PAUSE = 0.1
_RETRY_PAUSE = 1.0

Send = Callable[[Sequence[Write]], list[bool]]  # says which were acknowledged


def relay_some(engine: Engine, settings: Settings, send: Send, now: float) -> int:
    """Reserve a batch, send it and delete it. No lock is held meanwhile, so no caller waits."""
    reservation = new_id()
    free = outbox.c.namespace == settings.namespace, outbox.c.claimed_until < now
    sizes = select(outbox.c.id, func.coalesce(func.length(outbox.c.record_value), 0)).where(*free)
    with transaction(engine) as connection:
        found = connection.execute(sizes.order_by(outbox.c.id).limit(_BATCH_ROWS)).all()
    totals = accumulate(size for _, size in found)
    ids = [id for (id, _), total in zip(found, totals, strict=True) if total <= _BATCH_BYTES]
    if not ids:
        return 0
    with transaction(engine) as connection:
        taking = update(outbox).where(_among(ids), *free)
        connection.execute(taking.values(claimed_until=now + _RESERVED_FOR, claimed_by=reservation))
        ours = outbox.c.id.between(ids[0], ids[-1]), outbox.c.claimed_by == reservation
        rows = connection.execute(select(outbox.c.id, *RECORD).where(*ours).order_by("id")).all()
    delivered = send([_on_its_tier(write_in(*record), settings, now) for _, *record in rows])
    done = [id for (id, *_), ok in zip(rows, delivered, strict=True) if ok]
    with transaction(engine) as connection:
        connection.execute(delete(outbox).where(_among(done)))
    RELAYED.labels(settings.namespace).inc(len(done))
    return len(ids)


def _among(ids: list[int]) -> ColumnElement[bool]:
    """Not a range, whose locks on MySQL would wait for callers' open transactions. And written
    out, since drivers are slow with thousands of parameters."""
    return outbox.c.id.in_(bindparam(None, ids, literal_execute=True))


def _on_its_tier(write: Write, settings: Settings, now: float) -> Write:
    """Time has passed since its tier was chosen."""
    if write.headers and (due_at := read_time(write.headers, DUE_AT)):
        write.topic = settings.topics.for_wait(due_at - now)
        write.headers[SENT_AT] = write_time(now)
    return write


class Relay:
    def __init__(self, settings: Settings, url: str) -> None:
        self._settings, self._engine = settings, connect(url, "outbox_url")
        self._stopping = threading.Event()
        self._log = Throttled()

    def prepare(self) -> None:
        migrate(self._engine)
        log.info("the outbox is ready")

    def run(self) -> None:
        connected = False
        while not self._stopping.is_set():
            try:
                if not connected:
                    self._connect()
                moved = relay_some(self._engine, self._settings, self._send, time.time())
                connected, pause = not self._refused, 0 if moved else _IDLE_PAUSE
            except Unavailable as error:
                self._log.warning("the outbox is waiting: %s", error)
                connected, pause = False, _RETRY_PAUSE
            self._stopping.wait(pause)

    def stop(self) -> None:
        self._stopping.set()

    def _connect(self) -> None:
        """Again after any trouble, so that no rows are reserved while Kafka is down."""
        with clients.admin(self._settings, _DELIVERY_TIMEOUT / 2) as admin:
            topics.create_missing(admin, self._settings, needed=self._settings.topics.inbox)
        tuning = {"linger.ms": 10, "message.timeout.ms": round(_DELIVERY_TIMEOUT * 1000)}
        self._producer, self._refused = clients.producer(self._settings, tuning), False
        self._has_leases_topic = False

    def _make_leases_topic(self) -> None:
        """A caller that could not reach Kafka may have written the namespace's first lease."""
        settings = self._settings
        plans = [topics.plan_of(settings, settings.topics.leases)]
        try:
            with clients.admin(settings, _DELIVERY_TIMEOUT / 4) as admin:
                topics.create_missing(admin, settings, _DELIVERY_TIMEOUT / 2, plans=plans)
            self._has_leases_topic = True
        except Unavailable as error:  # the batch's other rows can still go
            self._refuse(error)

    def _send(self, writes: Sequence[Write]) -> list[bool]:
        leases = self._settings.topics.leases
        if not self._has_leases_topic and any(write.topic == leases for write in writes):
            self._make_leases_topic()
        delivered = [False] * len(writes)

        def report(index: int, error: KafkaError | None, _: Message) -> None:
            delivered[index] = error is None
            if error:
                self._refuse(error)

        try:
            for index, write in enumerate(writes):
                produce(self._producer, write, partial(report, index))
            self._producer.flush(_DELIVERY_TIMEOUT + 1)
        except (KafkaException, BufferError) as error:
            self._refuse(error)
        return delivered

    def _refuse(self, error: object) -> None:
        self._refused = True
        self._log.warning("Kafka refused outbox rows, which stay: %s", clients.describe(error))
        ERRORS.labels(self._settings.namespace, "write").inc()
