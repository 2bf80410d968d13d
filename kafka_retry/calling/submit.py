"""Handing a task to the workers without running it here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Concatenate, Protocol, Self
from uuid import UUID

from kafka_retry.calling.sender import Sender, off_loop
from kafka_retry.core.durations import MAX_DELAY, Duration, parse_duration
from kafka_retry.core.errors import NotScheduled
from kafka_retry.core.event import Event
from kafka_retry.core.rules import parse_rule
from kafka_retry.handlers.arguments import Unstorable
from kafka_retry.handlers.handler import Handler
from kafka_retry.handlers.signature import TO_BE_PROVIDED, Args, Kwargs
from kafka_retry.wire.ids import new_id, task_id_for
lazy from kafka_retry.db import outbox

Id = str | int | UUID

# A batch is sent in parts of this size, so its memory does not depend on its length.
_PART_TASKS = 5000
_PART_BYTES = 8 * 1024 * 1024


@dataclass(frozen=True)
class Schedule:
    """When a submitted task is first due, and the rule that it follows after that."""

    delay: float = 0.0
    at: float = 0.0
    rule: str = ""
    within: Any = None  # a transaction, whose outbox takes the task
    id: str | None = None  # as its caller chose it

    @classmethod
    def of(
        cls,
        sender: Sender,
        delay: Duration | None,
        at: datetime | None,
        rule: str | None,
        within: Any,
        id: Id | None,
    ) -> Self:
        if id is not None and (type(id) is bool or not isinstance(id, Id) or id == ""):
            raise ValueError(f"id takes text that is not empty, a number or a UUID, not {id!r:.60}")
        if at is not None:
            if delay is not None:
                raise ValueError("give delay or at, not both")
            if not isinstance(at, datetime) or at.utcoffset() is None:
                raise ValueError("at takes a datetime with a time zone")
            if at.timestamp() > sender.clock.now() + MAX_DELAY:
                raise ValueError(f"at is more than 366 days ahead: {at}")
        return cls(
            0.0 if delay is None else parse_duration(delay),
            0.0 if at is None else at.timestamp(),
            "" if rule is None else parse_rule(rule, sender.settings.timezone).text,
            within,
            None if id is None else str(id),
        )

    def task_id(self, handler: str) -> str:
        return new_id() if self.id is None else task_id_for(handler, self.id)

    def apply(self, task: Event) -> Event:
        task["due_at"] = max(task["due_at"] + self.delay, self.at)
        task["rule"] = self.rule
        return task

    def store(self, sender: Sender, tasks: list[Event]) -> None:
        if self.within is None:
            sender.send(tasks)
        else:
            outbox.add(self.within, sender.rows(tasks))

    async def store_async(self, sender: Sender, tasks: list[Event]) -> None:
        if self.within is None:
            await off_loop(sender.send, tasks)
        else:
            await outbox.add_async(self.within, sender.rows(tasks))


class Submitter[**P, R]:
    def __init__(
        self,
        sender: Sender,
        handler: Handler,
        call: Callable[[Args, Kwargs, str | None], R],
        schedule: Schedule | None = None,
    ) -> None:
        self._sender, self._handler, self._call = sender, handler, call
        self._schedule = schedule or Schedule()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run it here and now, under the chosen id. A method gets `self` from its provider."""
        if self._schedule != Schedule(id=self._schedule.id):
            raise ValueError("a direct call takes only `id`; the other options are for submit")
        task_id = self._schedule.task_id(self._handler.name) if self._schedule.id else None
        return self._call(self._with_self(args), kwargs, task_id)

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Store a task, and return its id once Kafka has acknowledged it."""
        task = self._task(args, kwargs)
        self._schedule.store(self._sender, [task])
        return task["task_id"]

    async def asubmit(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """As `submit`, without blocking the event loop."""
        task = self._task(args, kwargs)
        await self._schedule.store_async(self._sender, [task])
        return task["task_id"]

    def batch(self) -> Batch[P]:
        """A context for many submits. All are acknowledged when it ends without an error."""
        if self._schedule.id:
            raise ValueError("an id names one task, so a batch cannot have one")
        return Batch(self._sender, self._schedule, self._task)

    def options(
        self,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        rule: str | None = None,
        within: object = None,
        id: Id | None = None,
    ) -> Submitter[P, R]:
        """The same handler, with a first due time, a rule, a transaction or an id for its task."""
        mine, given = self._schedule, Schedule.of(self._sender, delay, at, rule, within, id)
        when = mine if delay is None and at is None else given
        schedule = Schedule(
            when.delay,
            when.at,
            given.rule or mine.rule,
            mine.within if within is None else within,
            given.id or mine.id,
        )
        return Submitter(self._sender, self._handler, self._call, schedule)

    def _task(self, args: Args, kwargs: Kwargs) -> Event:
        sender, handler = self._sender, self._handler
        if not handler.in_force.enabled:
            raise sender.refusal(handler.name, "it is switched off")
        if handler.has_secrets:
            sender.check_secrets(handler.name)
        binding, key = handler.bind(*handler.arguments.capture(self._with_self(args), kwargs))
        try:
            stored = handler.arguments.dump(binding.values, binding.guessed)
        except Unstorable as why:
            raise sender.refusal(handler.name, str(why)) from None
        task_id = self._schedule.task_id(handler.name)
        return self._schedule.apply(
            handler.new_task(task_id, binding, key, stored, sender.clock.now())
        )

    def _with_self(self, args: Args) -> Args:
        return (TO_BE_PROVIDED, *args) if self._handler.signature.is_method else args


class Batch[**P]:
    """For one thread or coroutine. `NotScheduled.task_ids` lists what is unconfirmed."""

    def __init__(
        self, sender: Sender, schedule: Schedule, new_task: Callable[[Args, Kwargs], Event]
    ) -> None:
        self._sender, self._schedule, self._new_task = sender, schedule, new_task
        self._part: list[Event] = []
        self._bytes = 0
        self._open = False
        self._refusal: NotScheduled | None = None

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        task_id, full = self._add(args, kwargs)
        if full:
            self._send()
        return task_id

    async def asubmit(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        task_id, full = self._add(args, kwargs)
        if full:
            await self._send_async()
        return task_id

    def __enter__(self) -> Self:
        self._open = True
        return self

    def __exit__(self, *_: Any) -> None:
        # After an error too: the caller has been given these tasks' ids.
        self._open = False
        self._send()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: Any) -> None:
        self._open = False
        await self._send_async()

    def _add(self, args: Args, kwargs: Kwargs) -> tuple[str, bool]:
        if not self._open:
            raise RuntimeError("a batch takes tasks only inside its `with` block")
        if self._refusal:
            raise self._refusal
        self._part.append(task := self._new_task(args, kwargs))
        self._bytes += len(task["arguments"])
        return task["task_id"], len(self._part) >= _PART_TASKS or self._bytes >= _PART_BYTES

    def _send(self) -> None:
        with self._next_part() as part:
            if part:
                self._schedule.store(self._sender, part)

    async def _send_async(self) -> None:
        with self._next_part() as part:
            if part:
                await self._schedule.store_async(self._sender, part)

    @contextmanager
    def _next_part(self) -> Iterator[list[Event]]:
        """A refusal is raised again at the end, so that catching it cannot hide a lost part."""
        if self._refusal:
            raise self._refusal
        part, self._part, self._bytes = self._part, [], 0
        try:
            yield part
        except NotScheduled as refusal:
            self._refusal = refusal
            raise


class Retrying[**P, R](Protocol):
    """A decorated function, for type checkers."""

    __name__: str

    def __get__[**Q, S](
        self: Retrying[Concatenate[Any, Q], S], instance: object, owner: type | None = None, /
    ) -> Retrying[Q, S]: ...
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> str: ...
    async def asubmit(self, /, *args: P.args, **kwargs: P.kwargs) -> str: ...
    def batch(self) -> Batch[P]: ...
    def options(
        self,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        rule: str | None = None,
        within: object = None,
        id: Id | None = None,
    ) -> Submitter[P, R]: ...
