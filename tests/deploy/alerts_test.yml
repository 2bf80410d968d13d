# For `promtool test rules`: each alert is silent for "calm" and fires for "bad".
rule_files: [../../helm/files/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'kafka_retry_overdue_age_seconds{namespace="calm"}', values: 300x30}
      - {series: 'kafka_retry_overdue_age_seconds{namespace="bad"}', values: 0+60x30}
      - {series: 'kafka_retry_dead_letters_total{namespace="calm"}', values: 500+0.5x30}
      - {series: 'kafka_retry_dead_letters_total{namespace="bad"}', values: 0+5x30}
      - {series: 'kafka_retry_not_scheduled_total{namespace="calm"}', values: 7x30}
      - {series: 'kafka_retry_not_scheduled_total{namespace="bad"}', values: 0x27 1x3}
      - {series: 'kafka_retry_sink_lag{namespace="calm"}', values: 0x22 900000x8}
      - {series: 'kafka_retry_sink_lag{namespace="bad"}', values: 0+2000x30}
      - {series: 'kafka_retry_worker_partitions{namespace="calm",pod="busy"}', values: 78x30}
      - {series: 'kafka_retry_worker_partitions{namespace="calm",pod="spare"}', values: 0x30}
      - {series: 'kafka_retry_worker_partitions{namespace="bad"}', values: 78x10 stale}
      - {series: 'kafka_retry_expiry_seconds{namespace="calm"}', values: 3590x30}
      - {series: 'kafka_retry_expiry_seconds{namespace="bad"}', values: 3600-60x30}
      - {series: 'kafka_retry_topic_lag{namespace="calm"}', values: 900000-9000x30}
      - {series: 'kafka_retry_topic_lag{namespace="bad"}', values: 20000+10x30}
      - {series: 'kafka_retry_topic_expiry_seconds{namespace="calm"}', values: 600000x30}
      - {series: 'kafka_retry_topic_expiry_seconds{namespace="bad"}', values: 3600-60x30}
      - {series: 'kafka_retry_errors_total{namespace="calm",kind="write"}', values: 0+1x30}
      - {series: 'kafka_retry_errors_total{namespace="bad",kind="records_deleted"}', values: 0x25 9x5}
      - {series: 'kafka_retry_stopped_partitions{namespace="calm"}', values: 0x27 1x3}
      - {series: 'kafka_retry_stopped_partitions{namespace="bad"}', values: 0x10 1x20}
      - {series: 'kafka_retry_blocked_age_seconds{namespace="calm"}', values: 4000x30}
      - {series: 'kafka_retry_blocked_age_seconds{namespace="bad"}', values: 6000+60x30}
    promql_expr_test:
      - eval_time: 5m
        expr: count(ALERTS{alertstate="firing",alertname!="KafkaRetryDeadLetters"})
        exp_samples: []
      - eval_time: 30m
        expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="KafkaRetryOverdue",namespace="bad"}', value: 1}
          - {labels: '{alertname="KafkaRetryDeadLetters",namespace="bad"}', value: 1}
          - {labels: '{alertname="KafkaRetryNotScheduled",namespace="bad"}', value: 1}
          - {labels: '{alertname="KafkaRetrySinkLag",namespace="bad"}', value: 1}
          - {labels: '{alertname="KafkaRetryNoWorkers",namespace="bad"}', value: 1}
          - {labels: '{alertname="KafkaRetryNearExpiry",namespace="bad"}', value: 1}
          - {labels: '{alertname="KafkaRetryTopicLag",namespace="bad"}', value: 1}
          - {labels: '{alertname="KafkaRetryTopicNearExpiry",namespace="bad"}', value: 1}
          - {labels: '{alertname="KafkaRetryRecordsDeleted",namespace="bad"}', value: 1}
          - {labels: '{alertname="KafkaRetryStopped",namespace="bad"}', value: 1}
          - {labels: '{alertname="KafkaRetryBlockedKeys",namespace="bad"}', value: 1}
