"""The bulk actions of the dashboard, which are the commands' own operations."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from starlette.datastructures import QueryParams

from kafka_retry.core.errors import ConfigError
from kafka_retry.core.filters import Filter, parse_time
from kafka_retry.operate import dead_letters, tasks
from kafka_retry.settings import Settings
from kafka_retry.wire.ids import is_uuid


@dataclass(frozen=True)
class Action:
    verb: str
    meaning: str
    run: Callable[[Settings, Filter, str, float], Iterable[int]]
    on_dead_letters: bool = True


ACTIONS = {
    "replay": Action(
        "Replay",
        "Each keeps its id and its history, and starts its rule afresh.",
        lambda settings, wanted, who, rate: dead_letters.replay(
            settings, wanted, rate=rate, actor=who
        ),
    ),
    "discard": Action(
        "Discard",
        "They can never be replayed afterwards. History keeps them.",
        lambda settings, wanted, who, _: dead_letters.discard(settings, wanted, actor=who),
    ),
    "cancel": Action("Cancel", "", lambda s, wanted, who, _: tasks.cancel(s, wanted, who), False),
    "run-now": Action(
        "Run now", "", lambda s, wanted, who, _: tasks.run_now(s, wanted, who), False
    ),
}

_TEXTS = "handler", "key", "lane", "error", "cause"
FIELDS = (*_TEXTS, "id", "since", "until")


def filter_in(query: QueryParams) -> Filter:
    given: dict[str, Any] = {name: query.get(name, "").strip() or None for name in _TEXTS}
    if "cause" in query and "handler" in query:  # a group, whose handler may well be empty
        given["handler"], given["cause"] = query["handler"], query["cause"]
    now = datetime.now()  # noqa: DTZ005
    for name in "since", "until":
        given[name] = parse_time(text, now) if (text := query.get(name, "").strip()) else None
    ids = frozenset(filter(None, (text.strip().lower() for text in query.getlist("id"))))
    if strange := [text for text in ids if not is_uuid(text)]:
        raise ConfigError(f"{strange[0]!r:.60} is not a task id")
    return Filter(task_ids=ids, **given)
