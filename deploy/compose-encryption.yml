# Encrypts payloads, with keys from a Compose secret:
#   kafka-retry keys new > encryption-keys
#   docker compose -f docker-compose.yml -f deploy/compose-encryption.yml up --build
x-encrypting: &encrypting
  secrets: [encryption-keys]
  environment:
    KAFKA_RETRY_ENCRYPTION_KEYS: file:/run/secrets/encryption-keys

services:
  example: *encrypting
  worker: *encrypting
  sink: *encrypting
  dashboard: *encrypting

secrets:
  encryption-keys: {file: ./encryption-keys}
