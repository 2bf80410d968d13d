"""What a worker tells `status` about itself, on the control topic."""

import time
from collections.abc import Sequence

from kafka_retry.handlers.diagnostics import host
from kafka_retry.kafka.cluster import Cluster
from kafka_retry.wire.entries import put, remove

_RENEW_INTERVAL = 30.0
_MOST_ITEMS = 1000


class Report:
    """It is renewed while it holds, so a dead worker's goes stale."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._items: Sequence[object] = []
        self._renew_at = 0.0

    def update(self, cluster: Cluster, items: Sequence[object]) -> None:
        items = items[:_MOST_ITEMS]
        if items != self._items or (items and time.monotonic() >= self._renew_at):
            topics, key = cluster.settings.topics, (self._kind, host())
            cluster.publish([put(topics, key, items, host()) if items else remove(topics, key)])
            self._items, self._renew_at = items, time.monotonic() + _RENEW_INTERVAL
