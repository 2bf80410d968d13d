"""The dashboard's addresses."""

from collections.abc import Callable

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.web import actions, pages
from kafka_retry.web.bodies import Refusal, read_body
from kafka_retry.web.visit import Site, Visit


def dashboard_routes(site: Site) -> list[BaseRoute]:
    return [
        _route(site, "GET", "/", pages.overview),
        _route(site, "GET", "/open", pages.open_tasks),
        _route(site, "GET", "/tasks", pages.tasks),
        _route(site, "GET", "/tasks/{id}", pages.task),
        _route(site, "POST", "/tasks/{id}", actions.act_on_task),
        _route(site, "GET", "/dead", pages.dead),
        _route(site, "GET", "/confirm", actions.choose),
        _route(site, "GET POST", "/confirm/{id}", actions.confirm),
        _route(site, "GET POST", "/jobs/{id}", actions.progress),
        _route(site, "GET", "/jobs/{id}/tasks", actions.taken),
        _route(site, "GET", "/topics", pages.topics),
        _route(site, "GET", "/handlers", pages.handlers),
        _route(site, "POST", "/handlers", actions.change_handler),
        Mount("/static", StaticFiles(packages=[("kafka_retry.web", "static")])),
    ]


def _route(site: Site, methods: str, path: str, answer: Callable[[Visit], Response]) -> Route:
    async def endpoint(request: Request) -> Response:
        visit = Visit(request, b"", site)
        try:
            visit = Visit(request, await read_body(request), site)
            if visit.query.get("ns", visit.space.name) != visit.space.name:
                raise Refusal(404, "this dashboard does not have that namespace")
            return await run_in_threadpool(answer, visit)
        except (Refusal, ConfigError, Unavailable) as error:
            code = getattr(error, "status", 400 if isinstance(error, ConfigError) else 503)
            return visit.page("error", code=code, message=str(error))

    return Route(path, endpoint, methods=methods.split())
