"""Options that several commands share."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from kafka_retry.settings import Settings

Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="The app's namespace.")]
Servers = Annotated[
    str | None, typer.Option("--bootstrap-servers", "-b", help="Kafka, as HOST:PORT,...")
]
Database = Annotated[str | None, typer.Option("--database-url", help="A SQLAlchemy URL.")]
MetricsPort = Annotated[int | None, typer.Option(help="Serve metrics here; 0 picks a free port.")]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], typer.Option()]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]
Handler = Annotated[str | None, typer.Option(help="Only this handler's.")]


def group(help: str) -> typer.Typer:
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # which would print local variables, secrets included
    )


def settings_for(namespace: str | None, **given: Any) -> "Settings":
    from kafka_retry.settings import load_settings

    return load_settings(namespace=namespace, **given)


def task_id_from(text: str) -> str:
    from uuid import UUID

    try:
        return str(UUID(text.strip()))
    except ValueError:
        raise typer.BadParameter(f"{text!r:.60} is not a task id, which is a UUID") from None
