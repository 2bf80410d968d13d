"""Runs tasks when they are due. `engine` decides, and `loop` connects it to Kafka."""
