"""`RetryApp`: one namespace's settings and handlers."""

from collections.abc import Callable, Coroutine, Mapping
from datetime import datetime
from difflib import get_close_matches
from typing import Any, Literal, Protocol, Unpack, overload

from kafka_retry.calling.decorator import decorate
from kafka_retry.calling.handover import hand_over
from kafka_retry.calling.lease import late_result
from kafka_retry.calling.sender import off_loop
from kafka_retry.calling.submit import Id, Retrying, Schedule
from kafka_retry.core.attempt import Attempt
from kafka_retry.core.durations import Duration
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import Event, new_task
from kafka_retry.handlers.arguments import Unstorable
from kafka_retry.handlers.consuming import ConsumeOptions, TopicHandler
from kafka_retry.handlers.extensions import Hook
from kafka_retry.handlers.handler import Handler
from kafka_retry.handlers.keys import key_text
from kafka_retry.handlers.listeners import Happening, Listener, Report
from kafka_retry.handlers.options import Options, check_name
from kafka_retry.handlers.providers import Provider, as_context
from kafka_retry.handlers.schema import Codec
from kafka_retry.handlers.untyped import dump_untyped
from kafka_retry.kafka.subscriptions import Topics
from kafka_retry.observe import tracing
from kafka_retry.observe.logs import log
from kafka_retry.runtime import Runtime
from kafka_retry.settings import SettingArguments, Settings, load_settings
lazy from kafka_retry.worker.background import BackgroundWorker


class _Raising(Protocol):
    def __call__[**P, R](self, function: Callable[P, R], /) -> Retrying[P, R]: ...


class _Suppressing(Protocol):
    @overload
    def __call__[**P, R](
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Retrying[P, Coroutine[Any, Any, R | None]]: ...
    @overload
    def __call__[**P, R](self, function: Callable[P, R], /) -> Retrying[P, R | None]: ...


class RetryApp:
    """Declares handlers and stores their failures. Making one connects to nothing.

    Keyword arguments are settings; they win over the environment and `kafka-retry.toml`.
    """

    def __init__(self, namespace: str | None = None, **settings: Unpack[SettingArguments]) -> None:
        self._given: dict[str, Any] = {"namespace": namespace, **settings}
        self._runtime = runtime = Runtime(load_settings(**self._given))
        self._sender, self._extensions = runtime.sender, runtime.extensions
        self._warned_of: set[str] = set()

    @property
    def settings(self) -> Settings:
        return self._sender.settings

    def configure(
        self, *, namespace: str | None = None, **settings: Unpack[SettingArguments]
    ) -> None:
        """Change settings, and read the environment again. Running workers keep the old ones."""
        given = self._given | settings | ({"namespace": namespace} if namespace else {})
        self._sender.configure(load_settings(**given))
        self._given = given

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
            if isinstance(function, staticmethod):
                return staticmethod(register(function.__func__))
            handler = Handler(name, function, options, self.settings, self._extensions)
            self._runtime.register(handler)
            return decorate(self._sender, handler, suppress)

        return register

    def consume[F: Callable[..., object]](
        self, name: str, *, topic: Topics, **options: Unpack[ConsumeOptions]
    ) -> Callable[[F], F]:
        """Register a function that workers call with each record of a topic, or of several.

        A record that it fails on is retried, while other keys go on. The function is not changed.
        """
        check_name(name)

        def register(function: F) -> F:
            plain = function.__func__ if isinstance(function, staticmethod) else function
            self._runtime.register(
                TopicHandler(name, plain, topic, options, self.settings, self._extensions)
            )
            return function

        return register

    def provide(
        self, kind: object, factory: Callable[[], object] | None = None, *, instance: object = None
    ) -> None:
        """Supply `self`, or parameters of this type whose default is `Provided()`.

        `factory` is called for each attempt, and a context manager that it returns is entered
        for that attempt. An `instance` is shared, and is never entered or closed.
        """
        if (factory is None) == (instance is None):
            raise ConfigError(f"provide {kind!r} by a factory or by an instance")
        provider = (
            Provider(as_context(factory), True) if factory else Provider(lambda: instance, False)
        )
        self._extensions.providers[kind] = provider

    def register_type[R](
        self, kind: type[R], *, encode: Callable[[R], Any], decode: Callable[[Any], R]
    ) -> None:
        """Store a type as the JSON value that `encode` gives. Declare its handlers afterwards."""
        self._extensions.codecs[kind] = Codec(encode, decode)

    def listen[F: Callable[[Report], object]](
        self, happening: Happening, *, handler: str | None = None
    ) -> Callable[[F], F]:
        """Call the decorated function with a `Report`, for one handler's tasks or for all."""

        def register(function: F) -> F:
            self._extensions.listeners.append(Listener(happening, function, handler))
            return function

        return register

    def around[F: Callable[[Attempt], object]](
        self, *, handler: str | None = None
    ) -> Callable[[F], F]:
        """Enter the decorated context manager, given the `Attempt`, around each one in a worker."""

        def register(context: F) -> F:
            self._extensions.hooks.append(Hook(as_context(context), handler))
            return context

        return register

    def check(self) -> None:
        """Raise `ConfigError` for whatever would keep a worker from running this app."""
        self._runtime.check()

    def send(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        key: object = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        rule: str | None = None,
        within: object = None,
        id: Id | None = None,
    ) -> str:
        """Submit a task for a handler that this process need not import. Returns its id."""
        schedule = Schedule.of(self._sender, delay, at, rule, within, id)
        schedule.store(self._sender, [task := self._task(name, arguments, key, schedule)])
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
        within: object = None,
        id: Id | None = None,
    ) -> str:
        """As `send`, without blocking the event loop."""
        schedule = Schedule.of(self._sender, delay, at, rule, within, id)
        await schedule.store_async(
            self._sender, [task := self._task(name, arguments, key, schedule)]
        )
        return task["task_id"]

    def hand_over(self, name: str, message: Any, error: BaseException | str) -> str:
        """Store a consumed record that failed, so that its consumer can move on.

        The handler gets it as `record: KafkaRecord`. Returns the task's id.
        """
        return hand_over(self._sender, name, self._receiver(name), message, error)

    async def ahand_over(self, name: str, message: Any, error: BaseException | str) -> str:
        """As `hand_over`, without blocking the event loop."""
        return await off_loop(hand_over, self._sender, name, self._receiver(name), message, error)

    def cancel(self, name: str, key: object) -> None:
        """Cancel the handler's tasks with this key. An attempt that is running goes on to its end.

        Raises `Unavailable` if Kafka does not confirm it.
        """
        self._sender.cancel(name, _cancel_key(name, key))

    async def acancel(self, name: str, key: object) -> None:
        """As `cancel`, without blocking the event loop."""
        await off_loop(self._sender.cancel, name, _cancel_key(name, key))

    def resolve(self, token: str, error: BaseException | str | None = None) -> None:
        """Report a late result: success, or with `error` a failure.

        `RetryAfter` and `GiveUp` mean what they do in a handler. Raises `Unavailable` if the
        result is not stored.
        """
        if self.settings.enabled:
            self._sender.deliver([late_result(self._sender, token, error)], [], None)

    async def aresolve(self, token: str, error: BaseException | str | None = None) -> None:
        """As `resolve`, without blocking the event loop."""
        if self.settings.enabled:
            await off_loop(self._sender.deliver, [late_result(self._sender, token, error)], [])

    def run_due(self) -> int:
        """Run the tasks that are due now, and return the number of attempts made."""
        return self._runtime.workers(once=True)(None).run()

    def worker(self) -> BackgroundWorker:
        """A worker for the background of this process: use it in `with` or `async with`."""
        return BackgroundWorker(self._runtime.workers)

    def _receiver(self, name: str) -> Handler | None:
        """The handler of a handed-over record, if this app has it."""
        check_name(name)
        handler = self._runtime.find(name)
        if not (handler or name in self.settings.handlers or name in self._warned_of):
            self._warned_of.add(name)
            hint = "".join(
                f"; did you mean {n}?" for n in get_close_matches(name, self._runtime.handlers, 1)
            )
            log.warning("this app has no handler %r, so a worker must have it%s", name, hint)
        return handler

    def _task(
        self, name: str, arguments: Mapping[str, Any] | None, key: object, schedule: Schedule
    ) -> Event:
        check_name(name)
        handler = self._runtime.find(name)
        if self._sender.is_switched_off(name):
            raise self._sender.refusal(name, "it is switched off")
        try:
            stored = dump_untyped(arguments or {}, self._extensions.codecs)
        except Unstorable as why:
            raise self._sender.refusal(name, str(why)) from None
        text = key_text(key, stored.secret_texts() if stored.secrets else set())
        task = new_task(
            schedule.task_id(name), name, text, stored.arguments, self._sender.clock.now()
        )
        task["secrets"], task["extra"] = stored.secrets, tracing.carrier()
        if handler:
            handler.complete(task)
        return schedule.apply(task)


def _cancel_key(name: str, key: object) -> str:
    check_name(name)
    if key is None or key == "":  # which would cancel all of the handler's tasks
        raise ValueError("cancel needs a key")
    return key_text(key)


def runtime_of(app: RetryApp) -> Runtime:
    """For the other parts of this package."""
    return app._runtime
