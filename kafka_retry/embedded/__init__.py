"""A local Apache Kafka, for the demo, tests and development. It needs the `embedded` extra."""

from kafka_retry.embedded.broker import EmbeddedKafka

__all__ = ["EmbeddedKafka"]
