"""The long-running commands: `worker`, `sink` and `relay`."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Annotated, Any

import typer

from kafka_retry.cli.options import LogLevel, MetricsPort, Target
from kafka_retry.cli.process import collect_garbage_rarely, observe, stop_on_signal
from kafka_retry.core.errors import ConfigError
lazy from kafka_retry.app import RetryApp, runtime_of
lazy from kafka_retry.cli.child import supervised
lazy from kafka_retry.cli.supervisor import Supervisor, process_count
lazy from kafka_retry.db import database
lazy from kafka_retry.db.relay import Relay
lazy from kafka_retry.db.sink import Sink
lazy from kafka_retry.settings import Settings
lazy from kafka_retry.targets import declare_targets
lazy from kafka_retry.worker.kafka.member import Seat

_SINK_CATCH_UP = 3.0
_SINK_CATCH_UP_ONCE = 600.0


def worker(
    target: Target,
    path: Annotated[
        str | None, typer.Argument(metavar="[MODULE:APP]", help="As in billing.tasks:app.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Run what is due now, then exit.")] = False,
    sink: Annotated[bool, typer.Option("--sink", help="Also write history.")] = False,
    concurrency: Annotated[int | None, typer.Option(help="Attempts at once, a handler.")] = None,
    processes: Annotated[
        str | None, typer.Option(metavar="N|auto", help="Run so many, and restart any that dies.")
    ] = None,
    reload: Annotated[bool, typer.Option("--reload", help="Restart when code changes.")] = False,
    metrics_port: MetricsPort = None,
    log_level: LogLevel = "info",
    child: Annotated[tuple[str, bool, bool, int] | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run tasks as they come due: an app's, and those of the handlers in kafka-retry.toml."""
    if (processes is not None or reload) and not child:
        if once:
            raise ConfigError("--once cannot be combined with --processes or --reload")
        count = 1 if processes is None else process_count(processes)
        raise typer.Exit(Supervisor(count, reload, log_level).run())

    given: dict[str, Any] = vars(target) | {
        "metrics_port": metrics_port,
        "concurrency": concurrency,
        "async_concurrency": concurrency,
    }
    app = configured_app(path, given)
    declare_targets(app)
    seat = None
    if child:
        name, is_first, is_replacement, descriptor = child
        seat = Seat(name, is_replacement)
        sink &= is_first
    runner = runtime_of(app).workers(once, seat)(None)
    collect_garbage_rarely()
    sys.setswitchinterval(0.0005)  # or CPU-bound handlers would starve the loop of the GIL
    stop_on_signal(runner.stop, app.settings.drain + sink * _SINK_CATCH_UP)
    catch_up = _SINK_CATCH_UP_ONCE if once else _SINK_CATCH_UP
    with ExitStack() as stack:
        if child:
            stack.enter_context(supervised(descriptor, app.settings, log_level, runner.probes))
        else:
            observe(app.settings, log_level, runner.probes)
        if sink:
            stack.enter_context(_sink_beside(app.settings, runner.stop, catch_up))
        attempts = runner.run()
        runtime_of(app).sender.close()
    if once:
        typer.echo(f"Attempts made: {attempts}")


def sink(
    target: Target,
    metrics_port: MetricsPort = None,
    log_level: LogLevel = "info",
) -> None:
    """Write every task and attempt to the database."""
    settings = target.settings(metrics_port=metrics_port)
    runner = Sink(settings)
    observe(settings, log_level)
    collect_garbage_rarely()
    stop_on_signal(runner.stop, _SINK_CATCH_UP)
    runner.prepare()
    runner.run()


def relay(
    target: Target,
    outbox_url: Annotated[str | None, typer.Option(help="The outbox's database.")] = None,
    metrics_port: MetricsPort = None,
    log_level: LogLevel = "info",
) -> None:
    """Move tasks from the outbox table to Kafka."""
    settings = target.settings(outbox_url=outbox_url, metrics_port=metrics_port)
    if not settings.outbox_url:
        raise ConfigError("the relay needs the setting outbox_url")
    runner = Relay(settings, settings.outbox_url)
    observe(settings, log_level)
    collect_garbage_rarely()
    stop_on_signal(runner.stop, _SINK_CATCH_UP)
    runner.prepare()
    runner.run()


def migrate(target: Target) -> None:
    """Create or upgrade the tables in database_url, and in outbox_url if that is set."""
    settings = target.settings()
    for setting in "database_url", "outbox_url":
        if url := getattr(settings, setting):
            database.migrate(database.connect(url, setting))
    typer.echo("The tables are up to date.")


def configured_app(path: str | None, given: dict[str, Any]) -> RetryApp:
    """The app at `path`, or one with no code, with the settings of the command line."""
    app = load_app(path) if path else RetryApp(given["namespace"])
    app.configure(**{name: value for name, value in given.items() if value is not None})
    return app


def load_app(path: str) -> RetryApp:
    module_name, _, attribute = path.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), attribute)):
        raise ConfigError(f"bad app path {path!r}: write MODULE:APP, as in billing.tasks:app")
    sys.path.insert(0, os.getcwd())
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        raise ConfigError(f"cannot import {module_name!r}: {error}") from None
    if not isinstance(app := getattr(module, attribute, None), RetryApp):
        raise ConfigError(f"bad app path {path!r}: {module_name} has no RetryApp {attribute!r}")
    return app


@contextmanager
def _sink_beside(
    settings: Settings, stop_worker: Callable[[], None], catch_up: float
) -> Iterator[None]:
    """A sink on a thread. A database that is down delays it, and not the worker."""
    sink = Sink(settings)
    failures: list[Exception] = []

    def serve() -> None:
        try:
            sink.run()
        except Exception as error:
            failures.append(error)
            stop_worker()

    thread = threading.Thread(target=serve, name="kafka-retry-sink", daemon=True)
    thread.start()
    yield
    sink.stop(catch_up)
    thread.join(catch_up + 2)
    if failures:
        raise failures[0]
