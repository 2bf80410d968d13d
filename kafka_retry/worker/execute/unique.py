"""Asks the database which task of a `unique` handler may run. It works on the attempts' threads."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from math import inf
from typing import TYPE_CHECKING, TypeVar

from kafka_retry.core.claims import CLOSED, Claim, Verdict, judge
from kafka_retry.core.control import Control
from kafka_retry.core.errors import Unavailable
from kafka_retry.core.event import RETRYING, RUNNING, WAITING, Event, new_task
from kafka_retry.handlers.handler import Handler
from kafka_retry.observe.logs import Throttled
from kafka_retry.settings import Settings
from kafka_retry.worker.engine.intake import Intake
from kafka_retry.worker.engine.job import Deferred, NotAttempted

if TYPE_CHECKING:
    from sqlalchemy import Engine

T = TypeVar("T")

_KEPT = 7 * 86400.0


class Admitted(NotAttempted):
    """The task holds its claim, and is not due yet."""


@dataclass
class Merged(NotAttempted):
    into: str


class Claims:
    def __init__(self, settings: Settings, control: Control, intake: Intake) -> None:
        self._settings, self._control, self._intake = settings, control, intake
        self._connecting = threading.Lock()
        self._log = Throttled()

    def prepare(self) -> None:
        """Among busy threads, the imports of a first use would outlast a rebalance's wait."""
        with suppress(Unavailable):
            self._database()

    def begin(self, handler: Handler, task: Event, now: float) -> None:
        """Return if the attempt may start. Otherwise raise what becomes of the task."""
        skew = self._intake.skew
        early, at = task["due_at"] > now, now + skew
        # A replay asks for an attempt of its own, whatever has run since the task failed.
        failed_at = max(task["created_at"], task["at"] + skew if task["attempt"] > 1 else 0)
        failed_at = inf if task["generation"] else failed_at
        # The holder may have been cancelled just before this task was made.
        markers_known = self._control.fresh_at + skew >= task["created_at"]

        def decide(claim: Claim | None) -> tuple[Claim | None, tuple[Verdict, str]]:
            cancelled = bool(
                claim and _is_cancelled(self._control, handler.name, task["key"], claim)
            )
            verdict = judge(claim, task["task_id"], failed_at, cancelled, at)
            if verdict is not Verdict.TAKE:
                return None, (
                    verdict if markers_known else Verdict.WAIT,
                    claim.task_id if claim else "",
                )
            longest = 2 * handler.in_force.policy.timeout
            state = (WAITING, task["due_at"] + skew, 0.0) if early else (RUNNING, at + longest, at)
            return Claim(task["task_id"], task["created_at"], *state), (verdict, "")

        try:
            verdict, holder = self._change(handler.name, task["key"], decide)
        except Unavailable as error:
            self._log.warning("tasks of unique handlers are waiting: %s", error)
            raise Deferred from None
        if verdict is not Verdict.TAKE:
            raise Merged(holder) if verdict is Verdict.MERGE else Deferred
        if early:
            raise Admitted

    def end(self, handler: Handler, event: Event) -> None:
        """If this is lost, others wait until the claim runs out; none is swallowed."""

        def decide(claim: Claim | None) -> tuple[Claim | None, None]:
            if not claim or claim.task_id != event["task_id"] or claim.state != RUNNING:
                return None, None
            state = WAITING if event["kind"] == RETRYING else CLOSED
            until = (event["due_at"] or event["at"]) + self._intake.skew
            return claim._replace(state=state, until=until), None

        with suppress(Unavailable):
            self._change(handler.name, event["key"], decide)

    def tidy(self, control: Control, now: float) -> None:
        """Before markers are pruned, or a cancelled task's claim would look alive again."""
        from kafka_retry.db import claims

        claims.tidy(
            self._database(), self._settings.namespace, now - _KEPT, partial(_is_cancelled, control)
        )

    def _change(
        self, handler: str, key: str, decide: Callable[[Claim | None], tuple[Claim | None, T]]
    ) -> T:
        from kafka_retry.db import claims

        return claims.change(self._database(), self._settings.namespace, handler, key, decide)

    def _database(self) -> "Engine":
        with self._connecting:
            return self._engine

    @cached_property
    def _engine(self) -> "Engine":
        from kafka_retry.db import database

        engine = database.connect(self._settings.database_url)
        database.migrate(engine)
        return engine


def _is_cancelled(control: Control, handler: str, key: str, claim: Claim) -> bool:
    return (
        control.canceller(new_task(claim.task_id, handler, key, "", claim.created_at)) is not None
    )
