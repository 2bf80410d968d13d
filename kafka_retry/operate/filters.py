"""Which dead letters an operation is about."""

from dataclasses import dataclass

from kafka_retry.core.event import Event


@dataclass(frozen=True)
class Filter:
    handler: str | None = None
    task_ids: frozenset[str] = frozenset()
    limit: int | None = None

    def matches(self, event: Event) -> bool:
        return self.handler in (None, event["handler"]) and (
            not self.task_ids or event["task_id"] in self.task_ids
        )
