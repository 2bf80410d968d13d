global:
  scrape_interval: 10s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: kafka-retry
    dns_sd_configs: # which finds every replica of a scaled service
      - names: [example, worker, sink, dashboard]
        type: A
        port: 9464
