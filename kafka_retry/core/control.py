"""What operators have ordered: live settings, pauses and markers. It mirrors the control topic."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, Final, NamedTuple

from kafka_retry.core.event import OTHER_KEY, Event
from kafka_retry.core.keys import digest

# An entry's key is its kind and what it is about. An empty handler, lane or key means all.
GROUP: Final = "group"  # (): the worker group's id
DATABASE: Final = "database"  # (): the id of the one that has the key table
CONFIG: Final = "config"  # (handler, field): text
PAUSE: Final = "pause"  # (handler, lane)
LANE_RATE: Final = "lane-rate"  # (handler, lane): text
CANCEL_TASK: Final = "cancel-task"  # (task id)
CANCEL: Final = "cancel"  # (handler, key): its tasks that were stored by the entry's time
# (handler, key, time): the same, by an earlier time. Its own key keeps it from replacing a later
# cancel, which it may follow out of an outbox.
CANCEL_BEFORE: Final = "cancel-before"
SUPERSEDE: Final = "supersede"  # (task id): its generations up to this one
CHANGE: Final = "change"  # (an id): what somebody did, in words
HANDLER: Final = "handler"  # (name): its settings as declared, each with its source
ALIAS: Final = "alias"  # (an old name): the handler's present one
BREAKERS: Final = "breakers"  # (worker): its open ones, as [handler, lane] pairs
HOLDING: Final = "holding"  # (): a worker has lately held a task that it cannot run
SOURCE: Final = "source"  # (handler): its group and topics, if it consumes any
STARTED: Final = "started"  # (group, topic, partition): it has had a commit
STOPPED: Final = "stopped"  # (worker): what it cannot read, and why
SEEK: Final = "seek"  # (group, topic, partition): the offset at which a stopped one is to go on
ERASED: Final = "erased"  # (an id): tasks that must stay out of history, and until when
SWEPT: Final = "swept"  # (): when quiet partitions were last written to, so that Kafka cleans them
TOPICS: Final = "topics"  # (): a command has made or grown some, so workers look at once
SPARE: Final = "spare"  # (topic, partition): a copy of the workers' commit, and its cluster

KEY_PARTS = dict.fromkeys((GROUP, DATABASE, HOLDING, SWEPT, TOPICS), 0) | dict.fromkeys(
    (CONFIG, PAUSE, LANE_RATE, CANCEL, SPARE), 2
)
KEY_PARTS |= dict.fromkeys((CANCEL_TASK, SUPERSEDE, CHANGE, HANDLER, ALIAS, BREAKERS), 1)
KEY_PARTS |= dict.fromkeys((SOURCE, STOPPED, ERASED), 1) | dict.fromkeys(
    (CANCEL_BEFORE, STARTED, SEEK), 3
)
CANCELS = CANCEL_TASK, CANCEL, CANCEL_BEFORE
MARKERS = *CANCELS, SUPERSEDE

Key = tuple[str, ...]


class Entry(NamedTuple):
    value: Any
    by: str
    at: float  # by the broker's clock
    before: float = inf  # by its writer's, for a cancel that stops short of its own time
    box: bytes = b""  # a cancel's key, encrypted. The entry's own key then has only a token.

    @property
    def cutoff(self) -> float:
        """A cancel by key covers the tasks that were stored by this time."""
        return min(self.at, self.before)


class Control:
    def __init__(self, decrypt: Callable[[bytes, bytes], bytes | None] = lambda *_: None) -> None:
        self._decrypt = decrypt
        self.has_markers = False
        self.fresh_at = inf  # all that was ordered by then is here
        self._kinds: dict[str, dict[Key, Entry]] = {}
        self._cancels: dict[tuple[str, str], dict[Key, Entry]] = {}  # by handler and key
        self._declared: dict[str, str] = {}  # by this process's own code: each name's handler
        self._names: dict[str, Key] = {}

    def apply(self, key: Key, entry: Entry | None) -> None:
        known = entry or self.all(key[0]).get(key[1:])
        _set(self._kinds, key[0], key[1:], entry)
        if key[0] in (CANCEL, CANCEL_BEFORE):
            opened = known and known.box and self._decrypt(known.box, CANCEL.encode())
            text = opened.decode() if opened else key[2]
            # Whoever cancels may not know that this handler's keys are secrets.
            for spelling in {text, text and digest(text)}:
                _set(self._cancels, (key[1], spelling), key, entry)
        elif key[0] == ALIAS:
            self._find_names()
        self.has_markers = any(map(self._kinds.get, MARKERS))

    def declare(self, names: Sequence[str]) -> None:
        """A handler's name and its aliases, from the code, which wins over the topic."""
        if any(self._declared.get(name) != names[0] for name in names):
            self._declared |= dict.fromkeys(names, names[0])
            self._find_names()

    def is_complete_until(self, time: float) -> None:
        self.fresh_at = time

    def all(self, kind: str) -> dict[Key, Entry]:
        return self._kinds.get(kind, {})

    def names(self, handler: str) -> Key:
        """Given any of a handler's names, all of them, with the present one first."""
        return self._names.get(handler) or (handler,)

    def source(self, handler: str) -> dict[str, Any]:
        """What a handler consumes, as the last worker to start had it; empty if nothing."""
        entries = (self.all(SOURCE).get((name,)) for name in self.names(handler))
        return next((entry.value for entry in entries if entry), {})

    def sources(self) -> dict[str, dict[str, Any]]:
        """The same, for each handler that is still declared."""
        entries = sorted(self.all(SOURCE).items())
        return {key[0]: entry.value for key, entry in entries if key in self.all(HANDLER)}

    def overrides(self, handler: str) -> dict[str, str]:
        """A handler's live settings, which win over its old names' and its namespace's."""
        entries = self.all(CONFIG).items()
        return {
            key[-1]: entry.value
            for scope in ("", *reversed(self.names(handler)))
            for key, entry in entries
            if key[0] == scope
        }

    def is_paused(self, handler: str, lane: str) -> bool:
        paused = self.all(PAUSE)
        return any((name, where) in paused for name in self.names(handler) for where in ("", lane))

    def lane_rate(self, handler: str, lane: str) -> str:
        """Empty unless the lane has its own."""
        entries = (self.all(LANE_RATE).get((name, lane)) for name in self.names(handler))
        return next((str(entry.value) for entry in entries if entry), "")

    def canceller(self, task: Event) -> Entry | None:
        """The marker that cancels this task, if one does."""
        if entry := self.all(CANCEL_TASK).get((task["task_id"],)):
            return entry
        entry = self.latest_cancel(task["handler"], task["key"], task["extra"].get(OTHER_KEY, ""))
        return entry if entry and task["created_at"] <= entry.cutoff else None

    def latest_cancel(self, handler: str, *keys: str) -> Entry | None:
        """Of those for any of these keys, or for the whole handler."""
        entries = (
            entry
            for name in self.names(handler)
            for key in ("", *keys)
            for entry in list(self._cancels.get((name, key), {}).values())
        )
        return max(entries, key=lambda entry: entry.cutoff, default=None) if self._cancels else None

    def cancelled_keys(self) -> list[tuple[str, str]]:
        """Each with its handler, in each of its spellings."""
        return list(self._cancels)

    def is_superseded(self, task: Event) -> bool:
        """Whether a later copy of this task carries it on."""
        entry = self.all(SUPERSEDE).get((task["task_id"],))
        return entry is not None and task["generation"] <= entry.value

    def is_marked(self, task: Event) -> bool:
        return self.is_superseded(task) or self.canceller(task) is not None

    def _find_names(self) -> None:
        handlers = {name: str(entry.value) for (name,), entry in self.all(ALIAS).items()}
        # In a rolling deploy, orders under a handler's new name must reach the old code too.
        renamed = {
            handlers[name]: ours
            for name, ours in self._declared.items()
            if name in handlers and handlers[name] not in self._declared
        }
        handlers = {name: renamed.get(handler, handler) for name, handler in handlers.items()}
        groups: dict[str, list[str]] = {}
        for name, handler in (handlers | renamed | self._declared).items():
            groups.setdefault(handler, [handler]).extend([name] * (name != handler))
        self._names = {name: tuple(group) for group in groups.values() for name in group}


def _set(table: dict[Any, dict[Key, Entry]], group: object, key: Key, entry: Entry | None) -> None:
    if entry:
        table.setdefault(group, {})[key] = entry
    elif group in table:
        table[group].pop(key, None)
        if not table[group]:
            del table[group]
