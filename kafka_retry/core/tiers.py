"""A namespace's topics, and the arithmetic that fits any due time onto first-in, first-out ones."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from kafka_retry.core.durations import format_duration, parse_duration

# A task may enter a tier that is this much too long, so a rule of tier delays never hops.
TOLERANCE = 0.25
# A ready record this close to due waits in memory. The shortest tier is no longer than this.
LAST_STRETCH = 1.0
BROKER_TICK = 0.001  # a broker rounds a record's append time down to this

_TIER_NAME = "[0-9]+(ms|s|m|h|d)"


class TopicKind(NamedTuple):
    """What differs between the topics that workers read."""

    delay: float = 0.0  # after which a record is ready
    has_leases: bool = False  # whose records mean something only in their partition and order


class Topics:
    """The names of a namespace's topics and groups."""

    def __init__(self, template: str, namespace: str, ladder: Sequence[float]) -> None:
        self._prefix, self._suffix = template.replace("{namespace}", namespace).split("{name}")
        self.inbox = self.named("inbox")
        self.replay = self.named("replay")
        self.leases = self.named("leases")
        self.made_when_used = self.replay, self.leases
        self.dlt = self.named("dlt")
        self.history = self.named("history")
        self.control = self.named("control")
        self.tiers = [self.named(format_duration(delay)) for delay in sorted(ladder)]
        self._thresholds = [delay - TOLERANCE for delay in sorted(ladder)]
        self._rungs = [self.inbox, *self.tiers]

    def named(self, name: str) -> str:
        return f"{self._prefix}{name}{self._suffix}"

    @property
    def work_pattern(self) -> str:
        """Matches every topic that holds tasks, even a tier that this ladder lacks."""
        prefix, suffix = (part.replace(".", "[.]") for part in (self._prefix, self._suffix))
        return f"^{prefix}(inbox|replay|leases|{_TIER_NAME}){suffix}$"

    def has(self, topic: str) -> bool:
        others = self.dlt, self.history, self.control, self.named("foreign")
        return topic in others or bool(re.match(self.work_pattern, topic))

    def for_wait(self, seconds: float) -> str:
        """The longest tier that fits the time left; the inbox if none does."""
        return self._rungs[bisect_right(self._thresholds, seconds) if seconds > 0 else 0]

    def name_of(self, topic: str) -> str:
        return topic.removeprefix(self._prefix).removesuffix(self._suffix)

    def kind_of(self, topic: str) -> TopicKind:
        name = self.name_of(topic)
        delay = parse_duration(name) if re.fullmatch(_TIER_NAME, name) else 0.0
        return TopicKind(delay, topic == self.leases)
