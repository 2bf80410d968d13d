"""The dashboard's routes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any
from urllib.parse import parse_qsl, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from sqlalchemy import Connection
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from kafka_retry.core.control import Control
from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.core.event import HELD, STATUSES
from kafka_retry.core.filters import Filter
from kafka_retry.core.overrides import FIELDS as LIVE_FIELDS
from kafka_retry.core.overrides import parse_override
from kafka_retry.db import queries
from kafka_retry.operate import config
from kafka_retry.operate.names import with_aliases
from kafka_retry.operate.status import open_breakers
from kafka_retry.settings import Settings
from kafka_retry.web import views
from kafka_retry.web.actions import ACTIONS, FIELDS, filter_in
from kafka_retry.web.background import Jobs, Readings
from kafka_retry.web.bodies import Refusal, read_body
from kafka_retry.web.formats import TEMPLATE_FILTERS
from kafka_retry.web.views import Namespace
from kafka_retry.wire.ids import is_uuid

_HEADERS = {
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_HANDLERS_A_PAGE = 60
_STATUSES = *STATUSES, HELD


class Visit:
    """One request: its namespace, what it asks for, and how to answer it."""

    def __init__(self, request: Request, form: bytes, dashboard: "Dashboard") -> None:
        self.request, self._dashboard = request, dashboard
        self.query = QueryParams(form) if request.method == "POST" else request.query_params
        self._first = next(iter(dashboard.namespaces.values()))
        self.space = dashboard.namespaces.get(self.query.get("ns", ""), self._first)
        address = request.client.host if request.client else "unknown"
        self.user = f"{request.scope.get('kafka_retry.user') or 'dashboard'}@{address}"

    def link(self, path: str, **query: Any) -> str:
        """Under the path that the app is mounted at, and in the same namespace."""
        path, _, given = path.partition("?")
        query = dict(parse_qsl(given)) | query
        query = ({"ns": self.space.name} if self.space is not self._first else {}) | query
        text = urlencode({k: v for k, v in query.items() if v is not None}, doseq=True)
        return f"{self.request.scope.get('root_path', '')}{path}{'?' * bool(text)}{text}"

    @property
    def typed(self) -> dict[str, list[str]]:
        """The filter as it stands in the URL."""
        keep = {"handler"} if "cause" in self.query else set()
        return {
            n: self.query.getlist(n)
            for n in FIELDS
            if self.query.get(n) or n in keep & set(self.query)
        }

    def page(self, name: str, code: int = 200, /, **shown: Any) -> Response:
        board = self._dashboard
        common = {"visit": self, "link": self.link, "page": name, "read_only": board.read_only}
        defaults = {"namespaces": list(board.namespaces), "kafka_error": "", "database_error": ""}
        html = board.templates.get_template(f"{name}.html").render(common | defaults | shown)
        return HTMLResponse(html, code, _HEADERS)

    def go(self, path: str) -> Response:
        return RedirectResponse(self.link(path), 303)


class Dashboard:
    def __init__(self, settings: Sequence[Settings], read_only: bool) -> None:
        self.read_only = read_only
        self._readings = Readings()
        self._jobs = Jobs(on_end=self._readings.forget)
        self.namespaces = {each.namespace: Namespace(each, self._readings) for each in settings}
        loader = PackageLoader("kafka_retry.web")
        self.templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
        self.templates.filters |= TEMPLATE_FILTERS
        for name in self.templates.list_templates():  # so that no request waits for it
            self.templates.get_template(name)

    def routes(self) -> list[BaseRoute]:
        return [
            self._route("GET", "/", self._overview),
            self._route("GET", "/tasks", self._tasks),
            self._route("GET", "/tasks/{id}", self._task),
            self._route("GET", "/dead", self._dead),
            self._route("GET", "/confirm", self._confirm),
            self._route("POST", "/jobs", self._start),
            self._route("GET", "/jobs/{id}", self._job),
            self._route("POST", "/jobs/{id}", self._job),
            self._route("GET", "/topics", self._topics),
            self._route("GET", "/handlers", self._handlers),
            self._route("POST", "/handlers", self._change),
            Mount("/static", StaticFiles(packages=[("kafka_retry.web", "static")])),
        ]

    def _route(self, method: str, path: str, answer: Callable[[Visit], Response]) -> Route:
        async def endpoint(request: Request) -> Response:
            visit = Visit(request, b"", self)
            try:
                visit = Visit(request, await read_body(request), self)
                if visit.query.get("ns", visit.space.name) != visit.space.name:
                    raise Refusal(404, "this dashboard does not have that namespace")
                return await run_in_threadpool(answer, visit)
            except (Refusal, ConfigError, Unavailable) as error:
                code = getattr(error, "status", 400 if isinstance(error, ConfigError) else 503)
                return visit.page("error", code, message=str(error))

        return Route(path, endpoint, methods=[method])

    def _overview(self, visit: Visit) -> Response:
        space, by_day = visit.space, visit.query.get("range") == "24h"
        dead = space.dead(Filter(), wait=False)
        activity, database_error = space.history(partial(views.activity, by_day))
        status = space.status()
        total = dead.value.total if dead.value else None
        return visit.page(
            "overview",
            status=status.value,
            loading=status.loading or dead.loading,
            dead=total,
            troubles=views.troubles(status.value, total),
            activity=activity,
            by_day=by_day,
            kafka_error=status.error,
            database_error=database_error,
        )

    def _tasks(self, visit: Visit) -> Response:
        status, wanted = visit.query.get("status") or None, filter_in(visit.query)
        if status not in (None, *_STATUSES):
            raise ConfigError(f"a status is one of {', '.join(_STATUSES)}")
        if wanted.handler:
            wanted = with_aliases(visit.space.control().value or Control(), wanted)
        after = queries.Cursor.parse(visit.query["after"]) if "after" in visit.query else None
        page = replace(wanted, limit=views.PAGE)

        def search(connection: Connection, namespace: str) -> Any:
            whole = queries.with_secret_keys(connection, visit.space.settings, page)
            return queries.search(connection, namespace, whole, status, after)

        found, error = visit.space.history(search)
        tasks, older = found or ([], None)
        return visit.page(
            "tasks", tasks=tasks, older=older, statuses=_STATUSES, database_error=error
        )

    def _task(self, visit: Visit) -> Response:
        if not is_uuid(task_id := visit.request.path_params["id"].lower()):
            raise Refusal(404, "that is not a task id")
        task, error = visit.space.history(partial(queries.find_task, task_id=task_id))
        code = 200 if task or error else 404
        return visit.page("task", code, task=task, task_id=task_id, database_error=error)

    def _graveyard(self, visit: Visit, *purpose: str) -> dict[str, Any]:
        typed = visit.typed
        dead = visit.space.dead(filter_in(visit.query), (*purpose, str(typed)) if typed else None)
        return {
            "dead": dead.value,
            "loading": dead.loading,
            "as_of": dead.as_of,
            "kafka_error": dead.error,
        }

    def _dead(self, visit: Visit) -> Response:
        return visit.page("dead", **self._graveyard(visit))

    def _confirm(self, visit: Visit) -> Response:
        name = visit.query.get("action", "")
        if name not in ACTIONS or not ACTIONS[name].on_dead_letters:
            raise Refusal(404, "there is no such action")
        if "selection" in visit.query and not visit.query.getlist("id"):
            raise ConfigError("no dead letter is selected")
        return visit.page("confirm", name=name, action=ACTIONS[name], **self._graveyard(visit))

    def _start(self, visit: Visit) -> Response:
        query, wanted = visit.query, filter_in(visit.query)
        if not (action := ACTIONS.get(query.get("action", ""))):
            raise Refusal(404, "there is no such action")
        total = len(wanted.task_ids)
        if not total:
            # No more than the person was shown, and none that has died since.
            try:
                total, as_of = int(query["count"]), float(query["as_of"])
            except (KeyError, ValueError):
                raise ConfigError("a bulk action needs its count confirmed") from None
            wanted = wanted.as_confirmed(as_of, max(total, 0))
        rate = parse_override("rate", query["rate"]) if query.get("rate", "").strip() else inf
        steps = partial(action.run, visit.space.settings, wanted, visit.user, rate)
        return visit.go(f"/jobs/{self._jobs.start(action.verb, total, steps).id}")

    def _job(self, visit: Visit) -> Response:
        if not (job := self._jobs.all.get(visit.request.path_params["id"])):
            raise Refusal(404, "this server does not know that job; it may have restarted")
        if visit.request.method == "POST":
            job.stopping = True
            return visit.go(f"/jobs/{job.id}")
        return visit.page("job", job=job)

    def _topics(self, visit: Visit) -> Response:
        status = visit.space.status()
        return visit.page(
            "topics", status=status.value, loading=status.loading, kafka_error=status.error
        )

    def _handlers(self, visit: Visit) -> Response:
        space, named = visit.space, visit.query.get("name", "").strip()
        rates, database_error = space.history(views.success_by_number)
        control = space.control()
        rows = views.handlers(control.value or Control(), list(rates or ()))
        rows = [row for row in rows if named.lower() in row["name"].lower()]
        return visit.page(
            "handlers",
            handlers=rows[:_HANDLERS_A_PAGE],
            total=len(rows),
            rates=rates or {},
            breakers=open_breakers(control.value) if control.value else [],
            changes=config.changes(control.value)[:20] if control.value else [],
            fields=list(LIVE_FIELDS),
            loading=control.loading,
            kafka_error=control.error,
            database_error=database_error,
        )

    def _change(self, visit: Visit) -> Response:
        settings, form, who = visit.space.settings, visit.query, visit.user
        handler, field, value = (
            form.get(name, "").strip() for name in ("handler", "field", "value")
        )
        if form.get("action") in ("pause", "resume"):
            change = config.pause if form["action"] == "pause" else config.resume
            change(settings, handler, form.get("lane", ""), who)
        elif form.get("action") == "unset":
            config.unset(settings, handler, [field], who)
        else:
            config.set_values(settings, handler, {field: value}, who)
        self._readings.forget()
        return visit.go("/handlers")
