"""`RetryApp`: one namespace's settings and handlers."""

from collections.abc import Callable, Coroutine, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, TypeVar, Unpack, overload

from kafka_retry.calling.decorator import decorate
from kafka_retry.calling.sender import Sender, off_loop
from kafka_retry.calling.submit import Retrying, Schedule
from kafka_retry.core.durations import Duration
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import MAX_KEY_LENGTH, Event, clip
from kafka_retry.handlers.arguments import dump_untyped
from kafka_retry.handlers.handler import Handler, Options, check_name
from kafka_retry.settings import Settings, load_settings

if TYPE_CHECKING:
    from kafka_retry.worker.background import BackgroundWorker

P = ParamSpec("P")
R = TypeVar("R")


class _Raising(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Retrying[P, R]: ...


class _Suppressing(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Retrying[P, Coroutine[Any, Any, R | None]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Retrying[P, R | None]: ...


class RetryApp:
    """Declares handlers and stores their failures. Making one connects to nothing.

    Keyword arguments are settings; they win over the environment and `kafka-retry.toml`.
    """

    def __init__(self, namespace: str | None = None, **settings: Any) -> None:
        self._given = {"namespace": namespace, **settings}
        self.sender = Sender(load_settings(**self._given))
        self.handlers: dict[str, Handler] = {}

    @property
    def settings(self) -> Settings:
        return self.sender.settings

    def configure(self, **settings: Any) -> None:
        """Change settings, and read the environment again. Running workers keep the old ones."""
        loaded = load_settings(**self._given | settings)
        for handler in self.handlers.values():
            handler.configure(loaded)
        self._given |= settings
        self.sender.configure(loaded)

    @overload
    def retry(
        self, name: str, *, suppress: Literal[False] = False, **options: Unpack[Options]
    ) -> _Raising: ...
    @overload
    def retry(self, name: str, *, suppress: bool, **options: Unpack[Options]) -> _Suppressing: ...
    def retry(self, name: str, *, suppress: bool = False, **options: Unpack[Options]) -> Any:
        """Register a function as the handler `name`, which is what its stored tasks refer to."""
        check_name(name)

        def register(function: Callable[..., Any]) -> Callable[..., Any]:
            handler = Handler(name, function, options, self.settings)
            for other in self.handlers.values():
                if twice := set(other.names).intersection(handler.names):
                    raise ConfigError(f"handler {min(twice)!r} is declared twice")
            self.handlers[name] = handler
            return decorate(self.sender, handler, suppress)

        return register

    def send(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        key: object = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        rule: str | None = None,
    ) -> str:
        """Submit a task for a handler that this process need not import. Returns its id."""
        task = self._task(name, arguments, key, Schedule.of(self.sender, delay, at, rule))
        self.sender.send([task])
        return task["task_id"]

    async def asend(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        key: object = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        rule: str | None = None,
    ) -> str:
        """As `send`, without blocking the event loop."""
        task = self._task(name, arguments, key, Schedule.of(self.sender, delay, at, rule))
        await off_loop(self.sender.send, [task])
        return task["task_id"]

    def run_due(self) -> int:
        """Run the tasks that are due now, and return the number of attempts made."""
        from kafka_retry.worker.loop import Worker

        return Worker(self, once=True).run()

    def worker(self) -> "BackgroundWorker":
        """A worker for the background of this process: use it in `with` or `async with`."""
        from kafka_retry.worker.background import BackgroundWorker

        return BackgroundWorker(self)

    def _task(
        self, name: str, arguments: Mapping[str, Any] | None, key: object, schedule: Schedule
    ) -> Event:
        check_name(name)
        text = "" if key is None else clip(str(key), MAX_KEY_LENGTH)
        return schedule.new_task(self.sender, name, text, lambda: dump_untyped(arguments or {}))
