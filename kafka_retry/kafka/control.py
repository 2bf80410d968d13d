"""Reading the control topic: once to its end, or on and on in the background."""

import threading
import time
from collections.abc import Callable
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition

from kafka_retry.core.control import GROUP, Control
from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.kafka import clients
from kafka_retry.kafka.cluster import Cluster
from kafka_retry.observe.logs import Throttled, log
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import Change, changes_in, put
from kafka_retry.wire.records import Write

FRESH_REPORT = 90.0  # a worker renews its reports sooner than this

_POLL = 0.1
_FRESH_INTERVAL = 0.4
_RETRY_PAUSE = 5.0  # while the topic is missing or forbidden
_PAUSE_AFTER_ERROR = 0.5
_MOST_FAILURES = 10


def read_changes(cluster: Cluster) -> tuple[list[Change], int]:
    """Everything in the topic, and the offset to follow it from."""
    ((name, end),) = cluster.ends(cluster.partitions(cluster.settings.topics.control)[:1]).items()
    return list(dict(changes_in(cluster.read(name, 0, end))).items()), end


def read_control(cluster: Cluster) -> Control:
    control = Control(cluster.settings.keyring.decrypt)
    for change in read_changes(cluster)[0]:
        control.apply(*change)
    return control


def check_group(control: Control, settings: Settings) -> bool:
    """Whether our group has been here before. Another would run tasks twice, and trim ours."""
    ours, entry = settings.group("workers"), control.all(GROUP).get(())
    if entry and entry.value != ours:
        raise ConfigError(
            f"the namespace {settings.namespace} is worked by the group {entry.value}, not {ours}; "
            "fix group_template, or stop that group and run `kafka-retry topics claim`"
        )
    return entry is not None


def group_claim(settings: Settings, by: str) -> Write:
    return put(settings.topics, (GROUP,), settings.group("workers"), by)


class Follower:
    """A thread that passes on each change. After any trouble it connects again, and goes on."""

    def __init__(
        self,
        settings: Settings,
        group: str,
        deliver: Callable[[list[Change]], None],
        start: int = OFFSET_BEGINNING,
        on_fresh: Callable[[float], None] | None = None,
    ) -> None:
        """`on_fresh` hears, now and then, of a time by which all entries have been delivered."""
        self._on_fresh, self._check_at = on_fresh, 0.0
        self._settings, self._group, self._deliver, self._next = settings, group, deliver, start
        self._closed = threading.Event()
        self._log = Throttled(60)
        self._failures = 0  # in a row
        self._consumer: Consumer | None = None  # kept here, so that a fork does not destroy it
        self._thread = threading.Thread(target=self._run, name="kafka-retry-control", daemon=True)
        self._thread.start()

    def check(self) -> None:
        """Raises `Unavailable` if it has kept failing for some reason other than an outage."""
        if self._failures >= _MOST_FAILURES:
            raise Unavailable("the control topic cannot be followed; the log says why")

    def close(self) -> None:
        self._closed.set()
        self._thread.join(2)

    def _run(self) -> None:
        tuning = {
            "fetch.wait.max.ms": 300,
            "reconnect.backoff.max.ms": 5000,
            "topic.metadata.refresh.interval.ms": 60_000,
            "error_cb": lambda error: log.debug("the control topic: %s", error),
        }
        while not self._closed.is_set():
            pause = _RETRY_PAUSE
            try:
                self._consumer = clients.consumer(self._settings, self._group, tuning)
                with closing(self._consumer) as consumer:
                    self._follow(consumer)
            except ConfigError:  # which the first write reports
                return
            except Exception as error:
                self._failures += not isinstance(error, KafkaException)
                why, pause = clients.describe(error), _PAUSE_AFTER_ERROR
                self._log.warning("live settings, pauses and cancels are delayed: %s", why)
            self._closed.wait(pause)

    def _follow(self, consumer: Consumer) -> None:
        """Until the topic turns out to be missing or forbidden."""
        consumer.assign([TopicPartition(self._settings.topics.control, 0, self._next)])
        while not self._closed.is_set():
            messages = consumer.consume(5000, _POLL)
            if records := [message for message in messages if not message.error()]:
                self._deliver(list(changes_in(records)))
                self._next = (records[-1].offset() or 0) + 1
            self._failures = 0
            if self._on_fresh and (now := time.time()) >= self._check_at:
                self._check_at = now + _FRESH_INTERVAL
                where = TopicPartition(self._settings.topics.control, 0)
                if consumer.get_watermark_offsets(where, clients.REQUEST_TIMEOUT)[1] <= self._next:
                    self._on_fresh(now)
            for message in messages:
                if (error := message.error()) and error.code() not in clients.DENIED[:1]:
                    log.debug("the control topic: %s", error)
                    return
