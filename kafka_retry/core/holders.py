"""One open task for a handler and key. The task that holds the key stands in for the others.

These are the rules for one row of the key table. All times are by the broker's clock.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from kafka_retry.core.event import RUNNING, WAITING

CLOSED = "closed"

_GRACE = 60.0  # for a holder that is overdue to show up, before another task takes over


class Row(NamedTuple):
    task_id: str = ""  # of the holder
    created_at: float = 0.0  # of the newest task that it stands in for
    state: str = CLOSED  # or waiting, or running
    until: float = 0.0  # when the holder is due, or must have ended
    began_at: float = 0.0  # of the holder's last attempt
    done_until: float = 0.0  # a direct call has succeeded that began after this time
    has_dead: bool = False  # some task with this key may be a dead letter


class Verdict(Enum):
    TAKEN = auto()
    MERGED = auto()
    WAIT = auto()
    CANCELLED = auto()  # by a marker
    DONE = auto()  # by a direct call
    NOTED = auto()
    TO_CANCEL = auto()  # the direct call has left tasks that a marker must now close


class Take(NamedTuple):
    """A task asks for its key: to run, or to be the one that waits."""

    task_id: str
    created_at: float
    failed_at: float
    state: str
    until: float
    now: float
    # Given a task's id and its time, whether it is cancelled. None while that may not be known.
    is_cancelled: Callable[[str, float], bool] | None

    def apply(self, row: Row) -> tuple[Row, Verdict]:
        """A task merges only into an attempt that began, or will begin, after it failed."""
        is_open = row.state != CLOSED
        is_holder = is_open and row.task_id == self.task_id
        created_at = max(self.created_at, row.created_at * is_holder)
        is_cancelled = self.is_cancelled or (lambda *_: False)
        if (is_done := created_at <= row.done_until) or is_cancelled(self.task_id, created_at):
            closed = row._replace(state=CLOSED, began_at=0.0) if is_holder else row
            return closed, Verdict.DONE if is_done else Verdict.CANCELLED
        if is_open and not is_holder:
            is_overdue = self.now >= row.until + _GRACE
            is_gone = is_cancelled(row.task_id, row.created_at)
            if not (is_overdue or (is_gone and row.state != RUNNING)):
                if row.state == RUNNING or self.now >= row.until or not self.is_cancelled:
                    return row, Verdict.WAIT
                return row._replace(created_at=max(created_at, row.created_at)), Verdict.MERGED
        elif row.task_id != self.task_id and self.failed_at < row.began_at:
            return row, Verdict.MERGED
        taken = Row(self.task_id, created_at, self.state, self.until, 0.0, *row[-2:])
        return taken, Verdict.TAKEN


class Release(NamedTuple):
    """A task leaves the worker. If this is lost, others wait for longer, and none is swallowed."""

    task_id: str
    taken_until: float | None  # which tells this turn with the key from a later one; None for any
    state: str
    until: float
    began_at: float
    died: bool

    def apply(self, row: Row) -> tuple[Row, Verdict]:
        is_ours = row.task_id == self.task_id and self.taken_until in (None, row.until)
        if is_ours and row.state != CLOSED:
            row = row._replace(state=self.state, until=self.until, began_at=self.began_at)
        return row._replace(has_dead=row.has_dead or self.died), Verdict.NOTED


class Done(NamedTuple):
    """A direct call has succeeded, and so has done the work of the tasks stored before it began."""

    before: float

    def apply(self, row: Row) -> tuple[Row, Verdict]:
        covers_holder = row.state != CLOSED and row.created_at <= self.before
        verdict = Verdict.TO_CANCEL if covers_holder or row.has_dead else Verdict.NOTED
        if covers_holder and row.state == WAITING:
            row = row._replace(state=CLOSED, began_at=0.0)
        return row._replace(done_until=max(row.done_until, self.before), has_dead=False), verdict


class Request(NamedTuple):
    names: tuple[str, ...]  # of the handler, with the present one first
    key: str
    change: Take | Release | Done


class Answer(NamedTuple):
    verdict: Verdict
    row: Row  # afterwards
