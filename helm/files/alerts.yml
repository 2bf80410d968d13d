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
