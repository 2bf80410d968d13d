# Built from the Dockerfile, usually with your handlers added.
image: kafka-retry:0.2.0
imagePullSecrets: []
serviceAccountName: "" # an existing one, for cloud identities such as MSK's

# As in kafka-retry.toml, for every part. Quote numbers in the kafka, producer and consumer tables.
settings:
  bootstrap_servers: kafka:9092
  log_format: json

# Existing Secrets. Each key of an `envSecrets` one becomes a variable, such as
# KAFKA_RETRY_DATABASE_URL or KAFKA_RETRY_KAFKA__SASL_PASSWORD. Each part below can add its own,
# which win, so that every role can have its own Kafka user.
envSecrets: []
encryptionSecret: "" # with the key `keys`. Pods follow a change of it with no restart.
tlsSecret: "" # mounted at /etc/kafka-retry/tls

# One worker Deployment for each namespace.
workers: []
# - namespace: billing
#   app: billing.tasks:app   # leave out for handlers that are declared in settings
#   image: ""
#   replicas: 2
#   drainSeconds: 20
#   settings: {}
#   envSecrets: []
#   resources: {}
#   relay: false             # needs KAFKA_RETRY_OUTBOX_URL
#   keda: {maxReplicas: 6, overduePerWorker: 1000, lagPerWorker: 10000}

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

sink: {enabled: true, replicas: 1, envSecrets: []}
relay: {replicas: 1, envSecrets: []}
# A hook job that creates topics and migrates the database.
setup: {enabled: true, topics: true, envSecrets: []}

dashboard:
  enabled: false
  tokenSecret: "" # with the key `token`
  readOnly: false
  envSecrets: []
  ingress: {enabled: false, host: "", className: "", tlsSecret: "", annotations: {}}

monitoring:
  serviceMonitor: false
  alerts: false
  grafanaDashboard: false
  labels: {} # by which your Prometheus selects them
  runbookUrl: docs/runbook.md # where you host that page
  prometheusUrl: "" # for KEDA
