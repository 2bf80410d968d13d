"""A lease says that an attempt is running out of the workers' sight, and a result ends it."""

import re
from typing import NamedTuple, Self

from kafka_retry.core.decide import Outcome
from kafka_retry.core.event import (
    FAILED,
    GAVE_UP,
    HIDDEN_ERROR,
    LEASE_IN_OUTBOX,
    MAX_MESSAGE_LENGTH,
    MAX_NAME_LENGTH,
    MAX_TRACEBACK_LENGTH,
    NOT_RETRYABLE,
    RESULT,
    RUNNING,
    SUCCEEDED,
    TIMED_OUT,
    UNKNOWN,
    Event,
    new_task,
)

AWAITS_RESULT = "it awaits a result"  # a lease's reason, if another system has the work

_OUTCOMES = SUCCEEDED, FAILED, GAVE_UP, NOT_RETRYABLE, TIMED_OUT, UNKNOWN
_TOKEN = re.compile(r"([0-9a-f-]{36})\.([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,6})")
is_token = _TOKEN.fullmatch


class Token(NamedTuple):
    task_id: str
    generation: int
    attempt: int
    partition: int  # of the lease, where its result must follow it
    in_outbox: bool = False  # written as a leading zero, which older readers pass over

    def __str__(self) -> str:
        attempt = f"{'0' * self.in_outbox}{self.attempt}"
        return f"{self.task_id}.{self.generation}.{attempt}.{self.partition}"

    @property
    def extra(self) -> dict[str, str]:
        """For its result."""
        return {LEASE_IN_OUTBOX: ""} if self.in_outbox else {}

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _TOKEN.fullmatch(text.strip())):
            raise ValueError(f"{text!r:.80} is not a token from current_attempt()")
        return cls(match[1], int(match[2]), int(match[3]), int(match[4]), match[3].startswith("0"))


def lease_on(task: Event, window: float, awaits: bool, event_id: str, now: float) -> Event:
    lease = task.copy()
    lease["kind"], lease["event_id"], lease["outcome"], lease["actor"] = RUNNING, event_id, "", ""
    lease["at"] = lease["started_at"] = now
    lease["lease_until"] = now + window
    lease["reason"] = AWAITS_RESULT if awaits else ""
    return lease


def result_for(token: Token, outcome: Outcome, now: float, dropped_because: str = "") -> Event:
    """With `dropped_because`, the task is closed instead of being retried."""
    result = new_task(token.task_id, "", "", "", now)
    result["kind"], result["event_id"] = RESULT, outcome.event_id
    result["generation"], result["attempt"] = token.generation, token.attempt
    result["outcome"], result["host"], result["reason"] = (
        outcome.name,
        outcome.host,
        dropped_because,
    )
    result["error_type"], result["error_message"] = outcome.error_type, outcome.error_message
    result["traceback"], result["extra"] = outcome.traceback, token.extra | outcome.extra
    result["due_at"] = 0.0 if outcome.retry_after is None else now + outcome.retry_after
    return result


def silence(lease: Event, event_id: str) -> Outcome:
    """The outcome of an attempt of which nothing was heard by its deadline."""
    if lease["reason"] == AWAITS_RESULT:
        return Outcome(TIMED_OUT, event_id, "", 0, "TimeoutError", "no result came in time")
    return Outcome(UNKNOWN, event_id, "", 0, "", "the call never ended; its process may have died")


def outcome_in(result: Event, lease: Event, event_id: str, ended_at: float) -> Outcome:
    return Outcome(
        result["outcome"] if result["outcome"] in _OUTCOMES else FAILED,
        event_id,
        result["host"] or lease["host"],
        min(lease["started_at"], ended_at),
        result["error_type"][:MAX_NAME_LENGTH],
        result["error_message"][:MAX_MESSAGE_LENGTH],
        result["traceback"][:MAX_TRACEBACK_LENGTH],
        max(result["due_at"] - ended_at, 0) if result["due_at"] else None,
        result["extra"].get(HIDDEN_ERROR, ""),
    )
