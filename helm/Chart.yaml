apiVersion: v2
name: kafka-retry
description: Workers, sinks, relays and the dashboard of kafka-retry. It brings no Kafka and no database.
version: 0.1.0
appVersion: 0.1.0
