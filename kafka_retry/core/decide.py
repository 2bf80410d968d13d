"""Every change in a task's state, as a pure function from one event to the next."""

from dataclasses import dataclass

from kafka_retry.core.event import (
    DEAD,
    GAVE_UP,
    HIDDEN_ERROR,
    MASK,
    NOT_RETRYABLE,
    REPLAYED,
    RETRYING,
    RUN_NOW,
    SUCCEEDED,
    Event,
    whole_error,
)
from kafka_retry.core.rules import Rule, parse_rule

_FINAL = {GAVE_UP: "the handler gave up", NOT_RETRYABLE: "the error is not one to retry"}


@dataclass(frozen=True, slots=True)
class Policy:
    rule: Rule
    timeout: float
    max_retry_after: float
    deadline: float = 0.0  # counted from the first due time
    success_kind: str = SUCCEEDED


@dataclass(slots=True)
class Outcome:
    """How one attempt went."""

    name: str
    event_id: str
    host: str
    started_at: float
    error_type: str = ""
    error_message: str = ""
    traceback: str = ""
    retry_after: float | None = None
    hidden: str = ""  # the error's text, if the message is a mask because it may quote a secret

    def hide(self) -> None:
        if not self.hidden and (text := whole_error(self.error_message, self.traceback)):
            self.hidden, self.error_message, self.traceback = text, MASK, ""

    @property
    def extra(self) -> dict[str, str]:
        return {HIDDEN_ERROR: self.hidden} if self.hidden else {}


def decide(task: Event, outcome: Outcome, policy: Policy, now: float) -> Event:
    """What follows from an attempt that ended at `now`: success, a retry, or death."""
    event = _next(task, policy.success_kind, outcome.event_id, now)
    event["attempt"] += 1
    event["outcome"] = outcome.name
    event["host"] = outcome.host
    event["started_at"] = outcome.started_at
    event["duration"] = now - outcome.started_at
    event["lateness"] = outcome.started_at - task["due_at"]
    event["traceback"] = outcome.traceback
    if outcome.name == SUCCEEDED:  # it keeps the last error's type and message, for the task's row
        return event

    event["error_type"] = outcome.error_type
    event["error_message"] = outcome.error_message
    if outcome.hidden or HIDDEN_ERROR in task["extra"]:
        others = {name: text for name, text in task["extra"].items() if name != HIDDEN_ERROR}
        event["extra"] = others | outcome.extra
    rule = parse_rule(task["rule"]) if task["rule"] else policy.rule
    step = task["step"]
    if outcome.name in _FINAL or step >= rule.retries:
        event["kind"] = DEAD
        event["reason"] = _FINAL.get(outcome.name, "the rule has no more retries")
        return event

    event["kind"] = RETRYING
    event["step"] = step + 1
    if outcome.retry_after is None:
        event["due_at"] = rule.due(step, now, task["task_id"])
    else:
        event["due_at"] = now + min(outcome.retry_after, policy.max_retry_after)
    event["deadline"] = deadline_of(task, policy)
    if 0 < event["deadline"] < event["due_at"]:
        event |= {"kind": DEAD, "due_at": 0.0, "reason": "its next attempt is past its deadline"}
    return event


def deadline_of(task: Event, policy: Policy) -> float:
    return task["deadline"] or (policy.deadline and task["due_at"] + policy.deadline)


def bury(task: Event, reason: str, event_id: str, now: float) -> Event:
    """The death of a task that could not be attempted."""
    event = _next(task, DEAD, event_id, now)
    event["reason"] = reason
    return event


def revive(dead: Event, actor: str, event_id: str, now: float) -> Event:
    """The replay of a dead letter: the same task, due now, at the start of its rule."""
    event = _next(dead, REPLAYED, event_id, now)
    event["generation"] += 1
    event["step"] = 0
    event["deadline"] = 0.0
    event["due_at"] = now
    event["actor"] = actor
    return event


def bring_forward(task: Event, actor: str, event_id: str, now: float) -> Event:
    """A copy of a waiting task that is due now, and keeps its place in its rule."""
    event = _next(task, RUN_NOW, event_id, now)
    event["generation"] += 1
    event["due_at"] = now
    event["actor"] = actor
    return event


def close(task: Event, kind: str, actor: str, reason: str, event_id: str, now: float) -> Event:
    """The end of a task that somebody no longer wants."""
    event = _next(task, kind, event_id, now)
    event["actor"], event["reason"] = actor, reason
    return event


def _next(task: Event, kind: str, event_id: str, now: float) -> Event:
    event = task.copy()
    event["kind"] = kind
    event["event_id"] = event_id
    event["at"] = now
    event["due_at"] = event["lease_until"] = 0.0
    event["outcome"] = event["reason"] = event["actor"] = ""
    return event
