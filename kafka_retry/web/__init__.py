"""The HTTP API and the dashboard, as one ASGI app. It needs the `serve` extra."""

from collections.abc import Sequence

from starlette.applications import Starlette
from starlette.middleware import Middleware

from kafka_retry.settings import Settings
from kafka_retry.web.api import Api
from kafka_retry.web.guard import Guard
from kafka_retry.web.routes import dashboard_routes
from kafka_retry.web.visit import Site

__all__ = ["web_app"]


def web_app(
    settings: Settings,
    *,
    also: Sequence[Settings] = (),
    read_only: bool = False,
    authenticated: bool = False,
) -> Starlette:
    """`also` are more namespaces for the dashboard.

    It answers only on loopback, unless the setting `token` is set or `authenticated` says that
    the app it is mounted in has checked the user.
    """
    routes = [*Api(settings).routes(), *dashboard_routes(Site([settings, *also], read_only))]
    guard = Middleware(Guard, token=settings.token, read_only=read_only, trusted=authenticated)
    return Starlette(routes=routes, middleware=[guard])
