"""What a sink does to history before the tables get it: erased tasks go, and secrets stay out."""

from collections import deque
from collections.abc import Iterable

from sqlalchemy import Engine

from kafka_retry.core.control import ERASED
from kafka_retry.core.event import MASK, Event, is_locked
from kafka_retry.db import blinding, erase
from kafka_retry.observe.logs import Throttled
from kafka_retry.observe.metrics import ERRORS
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import Change
from kafka_retry.wire.public import for_history
from kafka_retry.wire.sealing import why_locked


class Projection:
    def __init__(self, settings: Settings, engine: Engine) -> None:
        self._settings, self._engine = settings, engine
        self._heard: deque[tuple[list[str], float]] = deque()
        self._erased: dict[str, float] = {}  # when, by task id
        self._blind: blinding.Blind | None = None
        self._log = Throttled()

    def hear(self, changes: Iterable[Change]) -> None:
        """Entries of the control topic. Any thread may call this."""
        for key, entry in changes:
            if key[0] == ERASED and entry:
                self._heard.append((entry.value["ids"], entry.at))

    def catch_up(self) -> None:
        """Rows are deleted here too, since a batch may have been on its way as they were erased."""
        self._blind = self._blind or blinding.blinder(self._engine, self._settings)
        while self._heard:
            ids, at = self._heard[0]
            erase.delete_tasks(self._engine, self._settings.namespace, ids, at)
            self._erased |= dict.fromkeys(ids, at)
            self._heard.popleft()

    def of(self, events: list[Event]) -> list[Event]:
        erased, shown = self._erased, self._settings.history_headers
        kept = (
            [e for e in events if e["created_at"] > erased.get(e["task_id"], -1)]
            if erased
            else events
        )
        return [self._blinded(for_history(event, shown)) for event in kept]

    def _blinded(self, event: Event) -> Event:
        if "sealed" not in event and not self._settings.keyring.encrypts:
            return event
        if is_locked(event):
            self._log.error(
                "history of task %s is incomplete: %s", event["task_id"], why_locked(event)
            )
            ERRORS.labels(self._settings.namespace, "history_locked").inc()
        assert self._blind
        key = "" if event["key"] == MASK else self._blind(event["key"])
        return event if key == event["key"] else event | {"key": key}
