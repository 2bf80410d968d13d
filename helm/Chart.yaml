apiVersion: v2
name: kafka-retry
description: Workers, sinks, relays and the dashboard of kafka-retry. It brings no Kafka and no database.
version: 0.2.0
appVersion: 0.2.0
