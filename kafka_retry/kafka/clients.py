"""Kafka clients, made from the settings. Users' properties win over our tuning."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.kafka.green import GreenClient, real_threads
from kafka_retry.kafka.registry import FramingProducer, registry_of
from kafka_retry.observe.logs import Throttled
from kafka_retry.settings import Settings

REQUEST_TIMEOUT = 10.0
OUR_CLIENTS = "kafka-retry@"  # in their ids
_TOKEN_RETRY = 3.0
DENIED = KafkaError.GROUP_AUTHORIZATION_FAILED, KafkaError.TOPIC_AUTHORIZATION_FAILED
MISSING_TOPIC = KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC

_PRODUCER = {
    "enable.idempotence": True,  # which implies acks=all
    "partitioner": "murmur2_random",  # as Java's client has it
    "sticky.partitioning.linger.ms": 0,  # or a burst would all go to one worker
    "compression.type": "lz4",
    "batch.size": 64 * 1024,  # which once compressed should fit a partition's part of a fetch
    "message.max.bytes": 100_000_000,  # the topic's limit decides, after compression
    "queue.buffering.max.kbytes": 128 * 1024,
    "socket.nagle.disable": True,
}
_CONSUMER = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "earliest",
    "isolation.level": "read_committed",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
    # Small fetches: limits count compressed bytes, and a pause throws the prefetch away.
    "max.partition.fetch.bytes": 128 * 1024,
    "fetch.max.bytes": 256 * 1024,  # a broker sends a larger record all the same
    "message.max.bytes": 256 * 1024,  # which may not exceed that
    "receive.message.max.bytes": 110_000_000,
    "queued.max.messages.kbytes": 8 * 1024,
    "queued.min.messages": 10_000,
}
# The newer group protocol leaves the classic one's properties to the broker, and refuses them.
_GROUP: dict[str, dict[str, Any]] = {
    "classic": {
        "partition.assignment.strategy": "roundrobin",  # sticky ones put a whole tier on one worker
        "session.timeout.ms": 10_000,
        "heartbeat.interval.ms": 1000,
    },
    "consumer": {"group.remote.assignor": "range"},
}


class Trouble:
    """A client's `error_cb`. Some causes, such as a wrong password, are reported nowhere else."""

    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self.refused = False  # our credentials or its certificate, which waiting will not mend
        self.token_error = ""
        self._last = ""
        self._log = Throttled()

    def __call__(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # which only sums up the others
            self._last = error.str()
            self.refused = error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL)
            if not self.quiet:
                self._log.warning("Kafka: %s", self._last)

    def explain(self, error: object) -> str:
        cause = self.token_error or self._last
        return f"{describe(error)} ({cause})" if cause else describe(error)


def describe(error: object) -> str:
    if isinstance(error, KafkaException):
        error = error.args[0]
    return error.str() if isinstance(error, KafkaError) else str(error)


def stops_consumer(error: KafkaError) -> bool:
    return error.fatal() or error.code() in (KafkaError._FATAL, *DENIED)


def producer(settings: Settings, tuning: dict[str, Any]) -> Producer:
    properties = _PRODUCER | tuning | settings.kafka | settings.producer
    if not (registry := registry_of(settings)):
        return _client(Producer, settings, properties)
    return _client(partial(FramingProducer, registry=registry), settings, properties)


def consumer(settings: Settings, group: str, tuning: dict[str, Any]) -> Consumer:
    theirs = settings.kafka | settings.consumer
    protocol = _GROUP.get(theirs.get("group.protocol", "classic"), {})
    ours = _CONSUMER | protocol | {"group.id": settings.group(group)} | tuning
    return _client(Consumer, settings, ours | theirs)


def marked_as_ours(settings: Settings) -> Settings:
    """For a group that other programs may join, and whose members must be told apart."""
    if not (theirs := (settings.kafka | settings.consumer).get("client.id")):
        return settings
    return for_consumers(settings, {"client.id": f"{theirs}+{_client_id()}"})


def for_consumers(settings: Settings, properties: dict[str, str]) -> Settings:
    """Unlike tuning, these override the user's own."""
    return settings.model_copy(update={"consumer": settings.consumer | properties})


def session_timeout(settings: Settings) -> float:
    """Under the newer protocol it is the broker's, which is longer unless it has been changed."""
    properties = _GROUP["classic"] | settings.kafka | settings.consumer
    return float(properties["session.timeout.ms"]) / 1000


def _client_id() -> str:
    return f"{OUR_CLIENTS}{socket.gethostname()}:{os.getpid()}"


def uses_newer_protocol(settings: Settings) -> bool:
    return (settings.kafka | settings.consumer).get("group.protocol") == "consumer"


def rebalances_incrementally(settings: Settings) -> bool:
    strategy = (settings.kafka | settings.consumer).get("partition.assignment.strategy", "")
    return uses_newer_protocol(settings) or "cooperative" in strategy


@contextmanager
def admin(settings: Settings, timeout: float = REQUEST_TIMEOUT) -> Iterator[AdminClient]:
    """An admin client whose failures come out as `Unavailable`, with their cause."""
    trouble = Trouble(quiet=True)  # until it has connected, since the error will say it all
    client = _client(AdminClient, settings, {"error_cb": trouble} | settings.kafka)
    try:
        _await_connection(client, trouble, time.monotonic() + timeout)
        trouble.quiet = False
        yield client
    except KafkaException as error:
        client.poll(0)
        servers = settings.bootstrap_servers
        raise Unavailable(f"Kafka at {servers}: {trouble.explain(error)}") from None


def _await_connection(client: AdminClient, trouble: Trouble, deadline: float) -> None:
    """In short tries, so that a wrong password is known at once and not at the deadline."""
    patience = 0.25
    while True:
        try:
            client.list_topics(timeout=max(min(patience, deadline - time.monotonic()), 0.01))
            return
        except KafkaException:
            client.poll(0)
            if trouble.refused or time.monotonic() >= deadline:
                raise
            patience *= 2


class _Tokens:
    """A client's `oauth_cb`, which never raises.

    The client would raise its error from whichever call is polling, and lose what that had read.
    So after a failure it is given the last token again, briefly, and soon asks for another.
    """

    def __init__(self, callback: Callable[[str], Any], timeout: float, trouble: object) -> None:
        self._callback, self._timeout = callback, timeout
        self._trouble = trouble if isinstance(trouble, Trouble) else Trouble()
        self._fetching: Future[Any] | None = None
        self._last: Any = "none", 0.0
        self._log = Throttled()

    def __call__(self, config: str) -> Any:
        fetching = self._fetching = self._fetching or _in_background(self._callback, config)
        if not wait([fetching], self._timeout).done:  # its answer will serve the next request
            why = f"oauth_callback has not answered in {self._timeout:g} s"
        else:
            self._fetching, error = None, fetching.exception()
            why = f"oauth_callback raised {type(error).__name__}: {error}" if error else ""
        self._trouble.token_error = why
        if why:
            self._log.warning("%s", why)
            return self._last[0], time.time() + _TOKEN_RETRY, *self._last[2:]
        self._last = fetching.result()
        return self._last


def _in_background[C](function: Callable[[Any], C], argument: Any) -> Future[C]:
    """On a daemon thread, which a pool lacks, so that one that hangs cannot stop an exit."""

    def run() -> None:
        try:
            future.set_result(function(argument))
        except BaseException as error:
            future.set_exception(error)

    future: Future[C] = Future()
    threading.Thread(target=run, name="kafka-retry-oauth", daemon=True).start()
    return future


def producers(settings: Settings, *tunings: dict[str, Any]) -> list[Producer]:
    """With OAuth they are made side by side, since each takes a second to see its first token."""
    if not settings.oauth_callback:
        return [producer(settings, tuning) for tuning in tunings]
    making = [_in_background(partial(producer, settings), tuning) for tuning in tunings]
    return [each.result() for each in making]


def _client[C](kind: Callable[[dict[str, Any]], C], settings: Settings, more: dict[str, Any]) -> C:
    common = {
        "bootstrap.servers": settings.bootstrap_servers,
        "client.id": _client_id(),  # which `status` shows
        "allow.auto.create.topics": False,
        "reconnect.backoff.max.ms": 1000,
        "error_cb": Trouble(),
        "logger": logging.getLogger("kafka_retry.librdkafka"),
        "log_level": 7 if "debug" in more else 2,  # error_cb has the rest, without repeats
    }
    if settings.oauth_callback:
        patience = min(settings.publish_timeout, REQUEST_TIMEOUT) / 2
        common["oauth_cb"] = _Tokens(settings.oauth_callback, patience, more.get("error_cb"))
    try:
        make = partial(kind, common | more)
        return cast(C, GreenClient(make, run)) if (run := real_threads()) else make()
    except (KafkaException, TypeError) as error:
        raise ConfigError(f"bad Kafka property: {describe(error)}") from None
