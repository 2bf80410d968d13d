groups:
  - name: kafka-retry
    rules:
      - alert: KafkaRetryOverdue
        # Longer than the default timeout, since a running attempt counts too.
        expr: max by (namespace) (kafka_retry_overdue_age_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Tasks are more than 10 minutes overdue.
          runbook_url: docs/runbook.md#overdue
      - alert: KafkaRetryDeadLetters
        expr: sum by (namespace, handler) (increase(kafka_retry_dead_letters_total[10m])) > 10
        labels: {severity: warning}
        annotations:
          summary: More than 10 tasks have died in 10 minutes.
          runbook_url: docs/runbook.md#dead-letters
      - alert: KafkaRetryNotScheduled
        expr: sum by (namespace, handler) (increase(kafka_retry_not_scheduled_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Callers cannot store their failures.
          runbook_url: docs/runbook.md#not-scheduled
      - alert: KafkaRetrySinkLag
        expr: sum by (namespace) (kafka_retry_sink_lag) > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: History is falling behind.
          runbook_url: docs/runbook.md#sink-lag
      - alert: KafkaRetryNoWorkers
        expr: >-
          count by (namespace) (last_over_time(kafka_retry_worker_partitions[1d]))
          unless sum by (namespace) (kafka_retry_worker_partitions) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No worker is working on this namespace.
          runbook_url: docs/runbook.md#no-workers
      - alert: KafkaRetryNearExpiry
        expr: min by (namespace, topic) (kafka_retry_expiry_seconds) < 3000
        labels: {severity: critical}
        annotations:
          summary: Kafka will delete tasks that have not run in under 50 minutes.
          runbook_url: docs/runbook.md#near-expiry
      - alert: KafkaRetryTopicLag
        expr: >-
          sum by (namespace, handler, topic) (kafka_retry_topic_lag) > 10000
          and sum by (namespace, handler, topic) (delta(kafka_retry_topic_lag[15m])) >= 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A handler is far behind on its topic, and not catching up.
          runbook_url: docs/runbook.md#topic-lag
      - alert: KafkaRetryTopicNearExpiry
        expr: >-
          min by (namespace, handler, topic) (kafka_retry_topic_expiry_seconds) < 3000
          and sum by (namespace, handler, topic) (kafka_retry_topic_lag) > 0
          or max by (namespace, handler, topic) (kafka_retry_topic_unread_ratio) > 0.8
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Kafka will soon delete records that a handler has not read.
          runbook_url: docs/runbook.md#topic-lag
      - alert: KafkaRetryRecordsDeleted
        expr: sum by (namespace) (increase(kafka_retry_errors_total{kind="records_deleted"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Kafka has deleted records before they ran.
          runbook_url: docs/runbook.md#topic-lag
      - alert: KafkaRetryStopped
        expr: sum by (namespace, handler) (kafka_retry_stopped_partitions) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A handler has stopped reading a partition.
          runbook_url: docs/runbook.md#stopped
      - alert: KafkaRetryBlockedKeys
        expr: max by (namespace, handler) (kafka_retry_blocked_age_seconds) > 7200
        labels: {severity: warning}
        annotations:
          summary: A key has been blocked for over two hours.
          runbook_url: docs/runbook.md#blocked-keys
