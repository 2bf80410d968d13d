"""One open task for a handler and key. The task that holds their claim stands in for the others."""

from enum import Enum, auto
from typing import NamedTuple

from kafka_retry.core.event import RUNNING, WAITING

CLOSED = "closed"

_GRACE = 60.0  # for a holder that is overdue to show up, before another task takes over


class Claim(NamedTuple):
    task_id: str
    created_at: float  # like all times here, by the broker's clock
    state: str  # waiting, running or closed
    until: float  # when the holder is due, or must have ended
    began_at: float  # of the holder's last attempt


class Verdict(Enum):
    TAKE = auto()
    MERGE = auto()
    WAIT = auto()


def judge(
    claim: Claim | None, task_id: str, failed_at: float, cancelled: bool, now: float
) -> Verdict:
    """A task merges only into an attempt that began, or will begin, after it failed."""
    if claim is None or claim.task_id == task_id:
        return Verdict.TAKE
    if claim.state == CLOSED:
        return Verdict.MERGE if failed_at < claim.began_at else Verdict.TAKE
    if now >= claim.until + _GRACE or (cancelled and claim.state != RUNNING):
        return Verdict.TAKE
    return Verdict.MERGE if claim.state == WAITING and now < claim.until else Verdict.WAIT
