"""How events look on Kafka: Avro values, headers, and the topic that each goes to."""
