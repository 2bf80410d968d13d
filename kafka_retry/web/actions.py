"""The bulk actions of the dashboard, which are the commands' own operations."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from starlette.datastructures import QueryParams

from kafka_retry.core.filters import Filter, parse_filter
from kafka_retry.operate import dead_letters, tasks
from kafka_retry.settings import Settings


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

_TEXTS = "handler", "key", "lane", "error", "text", "cause", "since", "until"
FIELDS = (*_TEXTS, "id")


def filter_in(query: QueryParams) -> Filter:
    """A form sends its empty fields too."""
    texts = {name: query[name] for name in _TEXTS if query.get(name, "").strip()}
    if "cause" in query and "handler" in query:  # a group, whose handler may well be empty
        texts |= {"handler": query["handler"], "cause": query["cause"]}
    return parse_filter(texts, filter(str.strip, query.getlist("id")))
