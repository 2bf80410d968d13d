"""The loop's part in consuming users' topics: a consumer for each handler that does."""

from collections.abc import Callable
from contextlib import ExitStack

from kafka_retry.kafka import clients
from kafka_retry.settings import Settings
from kafka_retry.worker.engine.engine import Engine
from kafka_retry.worker.kafka.member import Pump, Seat
from kafka_retry.worker.kafka.topic_consumer import TopicConsumer
from kafka_retry.worker.maintenance.topic_watch import TopicWatch
from kafka_retry.worker.sources import Sources


class Consuming:
    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        sources: Sources,
        pump: Pump,
        ring: Callable[[], None],
        spare_after: float,
        seat: Seat | None,
        stack: ExitStack,
    ) -> None:
        """What it starts is ended by `stack`."""
        self._consumers: list[TopicConsumer] = []
        for name, declared in sources.items():
            source = engine.add_source(name, declared, clients.session_timeout(settings) / 2)
            self._consumers.append(
                consumer := TopicConsumer(engine, source, pump, spare_after, seat)
            )
            stack.callback(consumer.leave)
        self._watch = TopicWatch(settings, engine.sources, ring)
        stack.callback(self._watch.close)

    @property
    def is_settled(self) -> bool:
        """Whether each has its share of the partitions, if it can have one."""
        return all(
            each.source in self._watch.subscriptions and each.is_settled for each in self._consumers
        )

    @property
    def is_stocked(self) -> bool:
        queues = [each.source.queue for each in self._consumers]
        return all(len(queue.records) > queue.quota.limit / 2 for queue in queues)

    def commit_last(self) -> bool:
        return all(consumer.commit_last() for consumer in self._consumers)

    def turn(self, now: float) -> bool:
        """True if any record came."""
        self._watch.offer(now)
        any_came = False
        for consumer in self._consumers:
            consumer.follow(self._watch.subscriptions.get(consumer.source, []))
            consumer.steer(now)
            any_came |= consumer.fetch()
            consumer.commit()
        return any_came
