"""A handler that writes its task to a configured topic."""

from collections.abc import Callable
from typing import Any

from kafka_retry.app import RetryApp, runtime_of
from kafka_retry.handlers.records import TASK_HEADER, TOKEN_HEADER, place_of, record_of
from kafka_retry.handlers.secrets import Stored
from kafka_retry.settings import TargetSettings
from kafka_retry.wire.records import Write
from kafka_retry.worker.execute.attempt import running_task


def republisher(app: RetryApp, target: TargetSettings) -> Callable[[], None]:
    def republish() -> None:
        task, token = running_task()
        headers: Any
        if record := record_of(task):
            key, value, headers = record.key, record.value, list(record.headers)
        else:
            key, headers = task["key"].encode() or None, []
            value = Stored(task["arguments"], task["secrets"]).whole().encode()
        headers.append((TOKEN_HEADER, token.encode()) if token else (TASK_HEADER, place_of(task)))
        sender = runtime_of(app).sender
        sender.publisher.publish(
            [Write(target.topic or "", value, key, headers)], sender.deadline(None)
        )

    return republish
