"""Options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from datetime import datetime
from functools import wraps
from typing import Annotated, Any, Literal

import typer

from kafka_retry.core.errors import ConfigError
lazy from kafka_retry.core.filters import Filter, parse_filter, parse_task_id
lazy from kafka_retry.settings import Settings, load_settings

MetricsPort = Annotated[int | None, typer.Option(help="Serve metrics here; 0 picks a free port.")]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], typer.Option()]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before a bulk action.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say how many there are.")]


def task_id_from(text: str) -> str:
    try:
        return parse_task_id(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


TaskId = Annotated[str, typer.Argument(parser=task_id_from, metavar="TASK_ID")]


@dataclass
class Servers:
    bootstrap_servers: Annotated[
        str | None, typer.Option("--bootstrap-servers", "-b", help="Kafka, as HOST:PORT,...")
    ] = None
    database_url: Annotated[str | None, typer.Option(help="A SQLAlchemy URL.")] = None


@dataclass
class Target(Servers):
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="The app's namespace.")
    ] = None

    def settings(self, **more: Any) -> Settings:
        return load_settings(**vars(self) | more)


@dataclass
class Which:
    handler: Annotated[str | None, typer.Option(help="Only this handler's.")] = None
    key: Annotated[str | None, typer.Option(help="Only with this business key.")] = None
    lane: Annotated[str | None, typer.Option(help="Only in this lane.")] = None
    task_id: Annotated[
        list[str] | None, typer.Option(parser=task_id_from, metavar="ID", help="May be repeated.")
    ] = None
    error: Annotated[str | None, typer.Option(help="Part of the error's type or text.")] = None
    text: Annotated[str | None, typer.Option(help="Whole words of the arguments.")] = None
    since: Annotated[str | None, typer.Option(help="As in 2h, 03:15 or 2027-01-31.")] = None
    until: Annotated[str | None, typer.Option(help="The same.")] = None
    limit: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None

    def filter(self) -> Filter:
        """It also says, on standard error, what the times were taken to mean."""
        texts = {name: text for name, text in vars(self).items() if isinstance(text, str)}
        for name, text in texts.items():
            if not text.strip():  # an unset shell variable must not widen a bulk action
                raise ConfigError(f"--{name} is empty")
        wanted = parse_filter(texts, self.task_id or (), self.limit)
        for word, time in ("Since", wanted.since), ("Until", wanted.until):
            if time is not None:
                shown = datetime.fromtimestamp(time).astimezone()
                typer.echo(f"{word} {shown.isoformat(' ', 'seconds')}", err=True)
        return wanted


class Commands(typer.Typer):
    def __init__(self, help: str) -> None:
        super().__init__(
            help=help,
            no_args_is_help=True,
            add_completion=False,
            rich_markup_mode=None,
            pretty_exceptions_enable=False,  # which would print local variables, secrets included
        )

    def add(self, function: Callable[..., None]) -> None:
        """A command named after the function. A dataclass parameter stands for its fields."""
        own = inspect.signature(function).parameters
        groups: dict[str, Any] = {
            name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)
        }
        fields = {name: inspect.signature(kind).parameters for name, kind in groups.items()}

        @wraps(function)
        def command(**given: Any) -> None:
            made = {n: groups[n](**{f: given.pop(f) for f in fields[n]}) for n in groups}
            function(**given, **made)

        flat = [p for name, p in own.items() if name not in groups]
        flat += [field for group in fields.values() for field in group.values()]
        command.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in flat}
        self.command(function.__name__.strip("_").replace("_", "-"))(command)
