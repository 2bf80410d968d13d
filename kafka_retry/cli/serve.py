"""`kafka-retry serve`: the HTTP API and the dashboard."""

import socket
from typing import Annotated

import typer

from kafka_retry.cli.options import LogLevel, Target
from kafka_retry.cli.process import observe
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.hosts import is_loopback
lazy from kafka_retry.kafka import groups
lazy from kafka_retry.observe.logs import log


def serve(
    target: Target,
    host: Annotated[
        str, typer.Option(help="Any but loopback needs the setting token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8080,
    also: Annotated[
        list[str] | None, typer.Option(metavar="NAMESPACE", help="Another for the dashboard.")
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse every change.")] = False,
    log_level: LogLevel = "info",
) -> None:
    """Serve the dashboard, and take failures and results over HTTP."""
    try:
        import uvicorn

        from kafka_retry.web import web_app
    except ImportError:
        raise ConfigError("serve needs the `serve` extra installed") from None

    settings = target.settings()
    if not (settings.token or is_loopback(host)):
        raise ConfigError(f"serving on {host} needs the setting token (KAFKA_RETRY_TOKEN)")
    others = [target.settings(namespace=name) for name in also or ()]
    groups.isolate([settings, *others])
    app = web_app(settings, also=others, read_only=read_only)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # which connections inherit
    observe(settings, log_level)
    log.info(
        "serving at http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1]
    )
    config = uvicorn.Config(app, log_config=None, log_level="warning", access_log=False)
    uvicorn.Server(config).run([listener])
