"""What a handler consumes: some topics or a pattern, and as which group."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

from kafka_retry.core.errors import ConfigError
from kafka_retry.settings import Settings

Topics = str | Sequence[str] | re.Pattern[str]

_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")


class Subscription(NamedTuple):
    handler: str
    names: list[str]
    pattern: re.Pattern[str] | None
    group: str | None

    @classmethod
    def of(cls, handler: str, topics: Topics, group: str | None, settings: Settings) -> Self:
        try:
            if not (group is None or (isinstance(group, str) and group.strip())):
                raise ValueError("`group` takes a consumer group's id")
            if isinstance(topics, re.Pattern) or (isinstance(topics, str) and topics[:1] == "^"):
                return cls(handler, [], re.compile(topics), group)
            return cls(handler, _names(topics, settings), None, group)
        except (ValueError, re.error) as error:
            raise ConfigError(f"handler {handler!r}: {error}") from None

    @property
    def written(self) -> list[str]:
        """As the control topic has it."""
        return [f"^{self.pattern.pattern.removeprefix('^')}"] if self.pattern else self.names

    def default_group(self, settings: Settings) -> str:
        return settings.group(f"consume-{self.handler}")

    def choose(self, existing: Collection[str], settings: Settings) -> list[str]:
        """The topics to read. A pattern never takes Kafka's own, or this namespace's."""
        if not self.pattern:
            return self.names
        matching = filter(self.pattern.fullmatch, existing)
        return sorted(t for t in matching if not (t.startswith("__") or settings.topics.has(t)))


def _names(topics: object, settings: Settings) -> list[str]:
    names = [topics] if isinstance(topics, str) else topics
    if not (isinstance(names, Collection) and names):
        raise ValueError("give it a topic's name, a list of names, or a pattern")
    for name in names:
        if not (isinstance(name, str) and _TOPIC.fullmatch(name)):
            raise ValueError(f"{name!r:.60} is not a topic's name; a pattern begins with ^")
        if settings.topics.has(name):
            raise ValueError(f"{name} is one of this namespace's own topics")
    return sorted(set(names))
