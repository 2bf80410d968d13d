"""One failure makes one task, however many decorated calls it passes through."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, groupby
from typing import Self

from kafka_retry.calling.lease import Lease
from kafka_retry.calling.sender import Sender
from kafka_retry.core.attempt import running
from kafka_retry.core.decide import Outcome
from kafka_retry.core.errors import GiveUp, NotScheduled, mark
from kafka_retry.core.event import DEAD, Event
from kafka_retry.handlers.attempt import Run
from kafka_retry.handlers.diagnostics import led_to, mark_as_secret
from kafka_retry.handlers.handler import Handler
from kafka_retry.observe import tracing
from kafka_retry.observe.logs import log
from kafka_retry.wire.ids import derived_id


@dataclass(slots=True)
class Failure:
    """A failed call that has yet to be stored."""

    sender: Sender
    handler: Handler
    error: BaseException
    event: Event | None  # none if the arguments cannot be stored
    why_not: str
    earlier: list[Event]  # its attempts that were retried locally
    # Of a call that was stored before it ran, so that only its result is left to write.
    leased: tuple[Lease, Outcome] | None = None
    dropped_because: str = ""


class Frame(Run):
    """A running attempt, which keeps the failures of the calls inside it until it ends.

    Those calls may run on other threads and outlive it. No lock is needed: an inner call
    appends and then looks at `_ended`, the outer sets `_ended` and then pops, and each failure
    is popped once.
    """

    __slots__ = ("_ended", "_inner_calls", "_kept", "_outer", "_span", "_token", "has_met_a_secret")

    def __init__(self, task_id: str, handler: str, number: int, is_retry: bool, key: str) -> None:
        self.task_id, self.handler, self.number = task_id, handler, number
        self.is_retry, self._key = is_retry, key
        self.token = None
        self._prepare()

    def _prepare(self) -> None:
        self._kept: list[Failure] = []
        self._inner_calls: dict[str, Iterator[int]] = {}
        self._ended = self.has_met_a_secret = self.preparing = self.failed_to_close = False
        self._span: tracing.Span | None = None

    def inner_id(self, handler: str, arguments: str) -> str:
        """The id of a call inside this attempt, which is the same on each attempt of this task.

        It goes by the arguments, not the order, because a retry may skip what is already done.
        """
        first = derived_id(self.task_id, handler, arguments)
        repeat = next(self._inner_calls.setdefault(first, count()))
        return derived_id(first, repeat) if repeat else first

    def met_a_secret(self, error: BaseException) -> None:
        """The calls around this one may put this error's text into errors of their own."""
        mark_as_secret(error)
        frame: object = self
        while isinstance(frame, Frame):
            frame.has_met_a_secret, frame = True, frame._outer

    def outermost(self) -> Frame:
        return self._outer.outermost() if isinstance(self._outer, Frame) else self

    def open_span(self, parent: dict[str, str] | None = None) -> None:
        if tracing.is_on():
            self._span = tracing.Span(self, parent)

    def close_span(self, error: BaseException | None) -> None:
        if self._span:
            self._span.end(error)
            self._span = None

    def __enter__(self) -> Self:
        self._outer = running.get()
        self._token = running.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._ended = True
        running.reset(self._token)

    def to_store(
        self, covered_by: BaseException | None = None, own: Failure | None = None
    ) -> list[Failure]:
        """The failures to store now that this attempt is over; others pass to the outer call.

        `covered_by` is the error that this attempt's own task exists for.
        """
        if not (self._kept or own):
            return []
        if covered_by is not None:
            self.drop_covered(covered_by)
        kept = self._take_kept()
        if own:
            kept.append(own)
        outer = self._outer
        if not isinstance(outer, Frame):
            return kept
        outer._kept += kept
        return outer._take_kept() if outer._ended else []

    def drop_covered(self, error: BaseException) -> None:
        """This attempt is retried for `error`, which takes care of the failures that led to it."""
        for kept in self._take_kept():
            # A call that gives up is not retried, so it covers only that same error.
            covered = (
                kept.error is error if isinstance(error, GiveUp) else led_to(kept.error, error)
            )
            if covered and kept.leased:
                kept.dropped_because = f"the task of {self.handler} covers it"
            if kept.leased or not covered:
                self._kept.append(kept)

    def _take_kept(self) -> list[Failure]:
        taken = []
        try:
            while self._kept:
                taken.append(self._kept.pop())
        except IndexError:
            pass
        return taken[::-1]


def store(failures: list[Failure], began: float | None = None) -> None:
    """Store all that can be stored, and then raise `NotScheduled` for the first that could not."""
    for failure in failures:
        if failure.leased:
            lease, outcome = failure.leased
            lease.end(outcome, failure.dropped_because, began)
            if failure.event and not failure.dropped_because:
                _mark(failure.error, failure.event)
    failures = [failure for failure in failures if not failure.leased]
    refused = [
        (failure.sender.refusal(failure.handler.name, failure.why_not), failure.error)
        for failure in failures
        if not failure.event
    ]
    for sender, same_app in groupby(failures, lambda failure: failure.sender):
        stored = [(failure, failure.event) for failure in same_app if failure.event]
        if not stored:
            continue
        try:
            earlier = [event for failure, _ in stored for event in failure.earlier]
            sender.send([event for _, event in stored], began, earlier)
        except NotScheduled as refusal:
            refused.append((refusal, stored[0][0].error))
            continue
        for failure, event in stored:
            try:
                _mark(failure.error, event)
                failure.handler.report(event)
            except Exception:  # the task is stored, so the caller must get its own error
                log.exception("task %s is stored, but was not reported", event["task_id"])
    if refused:
        raise refused[0][0] from refused[0][1]


def _mark(error: BaseException, event: Event) -> None:
    fate = "is a dead letter" if event["kind"] == DEAD else "will be retried"
    mark(
        error,
        event["task_id"],
        f"kafka-retry: {event['handler']} {fate} as task {event['task_id']}",
    )
