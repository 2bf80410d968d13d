"""The catalogue of metrics. They live in prometheus-client's default registry."""

from prometheus_client import Counter, Gauge

from kafka_retry.core.event import DEAD, SUCCEEDED, Event
from kafka_retry.observe.timings import Timings

_HANDLER = ("namespace", "handler")
_TOPIC = ("namespace", "topic")
_CONSUMED = (*_HANDLER, "topic")

ATTEMPTS = Counter("kafka_retry_attempts", "Finished attempts", (*_HANDLER, "outcome"))
DURATION = Timings("kafka_retry_attempt_duration_seconds", "How long attempts ran", _HANDLER)
LATENESS = Timings(
    "kafka_retry_attempt_lateness_seconds", "How long after their due time they started", _HANDLER
)
DEAD_LETTERS = Counter("kafka_retry_dead_letters", "Tasks given up on", _HANDLER)
NOT_SCHEDULED = Counter("kafka_retry_not_scheduled", "Tasks that could not be stored", _HANDLER)
HOLDS = Counter("kafka_retry_holds", "Tasks sent back to a tier unattempted", (*_HANDLER, "cause"))
BACKLOG = Gauge(
    "kafka_retry_backlog",
    "Unsettled records in this worker's partitions, by state: waiting or overdue",
    (*_TOPIC, "state"),
)
OVERDUE_AGE = Gauge(
    "kafka_retry_overdue_age_seconds", "How long the oldest unsettled record has been ready", _TOPIC
)
EXPIRY = Gauge(
    "kafka_retry_expiry_seconds",
    "Time until the oldest unsettled record expires, where retention is finite",
    _TOPIC,
)
PARTITIONS = Gauge("kafka_retry_worker_partitions", "Partitions of this worker", ("namespace",))
TOPIC_LAG = Gauge(
    "kafka_retry_topic_lag", "Unfinished records in this worker's part of a topic", _CONSUMED
)
TOPIC_EXPIRY = Gauge(
    "kafka_retry_topic_expiry_seconds", "Time until the oldest of them expires", _CONSUMED
)
TOPIC_FILL = Gauge(
    "kafka_retry_topic_unread_ratio",
    "The largest unfinished share of a partition that is being cut to a size",
    _CONSUMED,
)
STOPPED_PARTITIONS = Gauge(
    "kafka_retry_stopped_partitions", "Partitions that wait for an operator or for room", _HANDLER
)
BLOCKED_KEYS = Gauge("kafka_retry_blocked_keys", "Keys whose first record has failed", _HANDLER)
BLOCKED_RECORDS = Gauge("kafka_retry_blocked_records", "Records that wait behind them", _HANDLER)
BLOCKED_AGE = Gauge(
    "kafka_retry_blocked_age_seconds", "How long the oldest key has been blocked", _HANDLER
)
ERRORS = Counter("kafka_retry_errors", "Trouble that needs a look, by kind", ("namespace", "kind"))
RELAYED = Counter("kafka_retry_relayed", "Outbox records moved to Kafka", ("namespace",))
SINK_EVENTS = Counter("kafka_retry_sink_events", "History events applied", ("namespace",))
SINK_LAG = Gauge("kafka_retry_sink_lag", "History events not yet in the database", ("namespace",))


class HandlerMetrics:
    """One handler's series, looked up once because that costs more than counting."""

    def __init__(self, namespace: str, handler: str) -> None:
        self._labels = namespace, handler
        self._attempts: dict[str, Counter] = {}
        self._duration = DURATION.labels(*self._labels)
        self._lateness = LATENESS.labels(*self._labels)
        self._dead = DEAD_LETTERS.labels(*self._labels)
        NOT_SCHEDULED.labels(*self._labels)  # at zero, so that an alert sees the first
        self._holds: dict[str, Counter] = {}

    def count_hold(self, cause: str) -> None:
        if cause not in self._holds:
            self._holds[cause] = HOLDS.labels(*self._labels, cause)
        self._holds[cause].inc()

    def count_consumed(self, durations: list[float]) -> None:
        """Of records that succeeded at once."""
        self._counter(SUCCEEDED).inc(len(durations))
        self._duration.observe_all(durations)

    def record(self, event: Event) -> None:
        if event["outcome"]:
            self.count_attempt(event)
        if event["kind"] == DEAD:
            self._dead.inc()

    def count_attempt(self, event: Event) -> None:
        self._counter(event["outcome"]).inc()
        if not event["actor"]:  # so a worker made it, on its one thread
            self._duration.observe(event["duration"])
            self._lateness.observe(event["lateness"])

    def _counter(self, outcome: str) -> Counter:
        if outcome not in self._attempts:
            self._attempts[outcome] = ATTEMPTS.labels(*self._labels, outcome)
        return self._attempts[outcome]
