"""The tests' app, on a worker that waits for its commits however slow this machine makes them."""

from kafka_retry.worker.kafka import committer
from tests.support.service import app  # noqa: F401

committer._PATIENCE = 60
