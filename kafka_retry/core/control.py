"""What operators have ordered: live settings, pauses and markers. It mirrors the control topic."""

from collections.abc import Iterable
from math import inf
from typing import Any, Final, NamedTuple

from kafka_retry.core.event import Event

# An entry's key is its kind and what it is about. An empty handler, lane or key means all.
GROUP: Final = "group"  # (): the worker group's id
CONFIG: Final = "config"  # (handler, field): text
PAUSE: Final = "pause"  # (handler, lane)
CANCEL_TASK: Final = "cancel-task"  # (task id)
CANCEL: Final = "cancel"  # (handler, key): its tasks that were stored by the entry's time
SUPERSEDE: Final = "supersede"  # (task id): its generations up to this one
CHANGE: Final = "change"  # (an id): what somebody did, in words
HANDLER: Final = "handler"  # (name): its settings as declared, each with its source
BREAKERS: Final = "breakers"  # (worker): its open ones, as [handler, lane] pairs

KEY_PARTS = {GROUP: 0} | dict.fromkeys((CONFIG, PAUSE, CANCEL), 2)
KEY_PARTS |= dict.fromkeys((CANCEL_TASK, SUPERSEDE, CHANGE, HANDLER, BREAKERS), 1)
MARKERS = CANCEL_TASK, CANCEL, SUPERSEDE

Key = tuple[str, ...]


class Entry(NamedTuple):
    value: Any
    by: str
    at: float  # by the broker's clock
    before: float = inf  # by its writer's, for a marker that may have reached Kafka late


class Control:
    def __init__(self) -> None:
        self.has_markers = False
        self.fresh_at = inf  # all that was ordered by then is here
        self._kinds: dict[str, dict[Key, Entry]] = {}

    def apply(self, key: Key, entry: Entry | None) -> None:
        entries = self._kinds.setdefault(key[0], {})
        if entry:
            entries[key[1:]] = entry
        else:
            entries.pop(key[1:], None)
        self.has_markers = any(map(self._kinds.get, MARKERS))

    def is_complete_until(self, time: float) -> None:
        self.fresh_at = time

    def all(self, kind: str) -> dict[Key, Entry]:
        return self._kinds.get(kind, {})

    def overrides(self, handler: str) -> dict[str, str]:
        """A handler's live settings, which win over its namespace's."""
        entries = self.all(CONFIG).items()
        return {
            key[-1]: entry.value
            for scope in ("", handler)
            for key, entry in entries
            if key[0] == scope
        }

    def is_paused(self, names: Iterable[str], lane: str) -> bool:
        paused = self.all(PAUSE)
        return any((name, where) in paused for name in names for where in ("", lane))

    def canceller(self, task: Event, aliases: Iterable[str] = ()) -> Entry | None:
        """The marker that cancels this task, if one does."""
        if entry := self.all(CANCEL_TASK).get((task["task_id"],)):
            return entry
        markers = self.all(CANCEL)
        for name in task["handler"], *aliases:
            for key in "", task["key"]:
                if (entry := markers.get((name, key))) and task["created_at"] <= min(
                    entry.at, entry.before
                ):
                    return entry
        return None

    def is_superseded(self, task: Event) -> bool:
        """Whether a later copy of this task carries it on."""
        entry = self.all(SUPERSEDE).get((task["task_id"],))
        return entry is not None and task["generation"] <= entry.value
