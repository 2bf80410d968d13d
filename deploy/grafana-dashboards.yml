apiVersion: 1
providers:
  - {name: kafka-retry, type: file, options: {path: /etc/grafana/dashboards}}
