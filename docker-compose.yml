# The whole system on one machine, with an example service. Its passwords are for trying it out.
#   docker compose up --build --scale worker=3
name: kafka-retry

x-kafka-retry: &kafka-retry
  build: .
  restart: unless-stopped
  stop_grace_period: 35s
  read_only: true
  environment: &settings
    KAFKA_RETRY_NAMESPACE: shop
    KAFKA_RETRY_BOOTSTRAP_SERVERS: kafka:19092
    KAFKA_RETRY_DATABASE_URL: postgresql://retry:retry@postgres/retry
    KAFKA_RETRY_METRICS_HOST: 0.0.0.0
    KAFKA_RETRY_METRICS_PORT: "9464"
    KAFKA_RETRY_LOG_FORMAT: json
  depends_on:
    kafka: {condition: service_healthy}
    postgres: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9464/healthz')"]
    interval: 10s

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:19092"]
      interval: 10s
      timeout: 20s
      retries: 12

  postgres:
    image: postgres:17
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    environment: {POSTGRES_USER: retry, POSTGRES_PASSWORD: retry, POSTGRES_DB: retry}
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, retry]
      interval: 3s
      retries: 20

  example:
    <<: *kafka-retry
    entrypoint: [python, -m, kafka_retry.demo.traffic]
    command: []
    init: true

  worker:
    <<: *kafka-retry
    command: [worker, "kafka_retry.demo.service:app"]

  sink:
    <<: *kafka-retry
    command: [sink]

  dashboard:
    <<: *kafka-retry
    command: [serve, --host, 0.0.0.0, --port, "8080"]
    ports: ["127.0.0.1:8080:8080"]
    environment:
      <<: *settings
      KAFKA_RETRY_TOKEN: ${KAFKA_RETRY_TOKEN:-only-for-trying-it-out}

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./helm/files/alerts.yml:/etc/prometheus/alerts.yml:ro
    healthcheck:
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:9090/-/healthy"]
      interval: 10s

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment: {GF_AUTH_ANONYMOUS_ENABLED: "true"}
    volumes:
      - ./deploy/grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./deploy/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/kafka-retry.yml:ro
      - ./helm/files/grafana.json:/etc/grafana/dashboards/kafka-retry.json:ro
    healthcheck:
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s

volumes:
  kafka:
  postgres:
