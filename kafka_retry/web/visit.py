"""One request to the dashboard: its namespace, what it asks for, and how to answer it."""

import time
from collections.abc import Sequence
from datetime import UTC
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from kafka_retry.core.filters import BadField, Filter, parse_filter
from kafka_retry.settings import Settings
from kafka_retry.web.bodies import Refusal
from kafka_retry.web.formats import TEMPLATE_FILTERS
from kafka_retry.web.jobs import Job, Jobs
from kafka_retry.web.lists import PAGE
from kafka_retry.web.readings import Reading, Readings
from kafka_retry.web.views import Namespace

_HEADERS = {
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_FILTER_FIELDS = "handler", "key", "lane", "error", "text", "cause", "since", "until", "id"


class Site:
    """What all requests share."""

    def __init__(self, settings: Sequence[Settings], read_only: bool) -> None:
        self.read_only = read_only
        self.readings = Readings()
        self.jobs = Jobs(on_change=self.readings.forget)
        self.namespaces = {each.namespace: Namespace(each, self.readings) for each in settings}
        loader = PackageLoader("kafka_retry.web")
        self.templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
        self.templates.filters |= TEMPLATE_FILTERS
        for name in self.templates.list_templates():  # so that no request waits for it
            self.templates.get_template(name)


class Visit:
    def __init__(self, request: Request, form: bytes, site: Site) -> None:
        self.request, self.site = request, site
        self.query, self.form = request.query_params, QueryParams(form)
        self._first = next(iter(site.namespaces.values()))
        self.space = site.namespaces.get(self.query.get("ns", ""), self._first)
        address = request.client.host if request.client else "unknown"
        self.user = f"{request.scope.get('kafka_retry.user') or 'dashboard'}@{address}"
        self.mistakes: dict[str, str] = {}  # by field

    def link(self, path: str, **query: Any) -> str:
        """Under the path that the app is mounted at, and in the same namespace."""
        path, _, given = path.partition("?")
        query = dict(parse_qsl(given)) | query
        query = ({"ns": self.space.name} if self.space is not self._first else {}) | query
        text = urlencode({k: v for k, v in query.items() if v not in (None, "")}, doseq=True)
        return f"{self.request.scope.get('root_path', '')}{path}{'?' * bool(text)}{text}"

    @cached_property
    def typed(self) -> dict[str, str]:
        """The filter as it stands in the URL. A form sends its empty fields too."""
        return {n: self.query[n] for n in _FILTER_FIELDS if self.query.get(n, "").strip()}

    def filter(self) -> Filter | None:
        """None after a mistake. Its times are in UTC, as the pages show them."""
        texts = dict(self.typed)
        ids = texts.pop("id", "").split()
        try:
            return parse_filter(texts, ids, zone=UTC)
        except BadField as error:
            self.mistakes[error.field] = str(error)
            return None

    def number(self, name: str) -> int:
        text = self.query.get(name, "")
        return int(text) if text.isdecimal() and len(text) < 12 else 0

    def job(self, id: str) -> Job:
        if not (job := self.site.jobs.find(id, self.space.name)):
            raise Refusal(404, "this server does not know that action; it may have restarted")
        return job

    def page(self, name: str, *readings: Reading, code: int = 200, **shown: Any) -> Response:
        """Its age is that of the oldest of the readings that it shows."""
        site, now = self.site, time.time()
        common = {
            "visit": self,
            "link": self.link,
            "page": name,
            "page_size": PAGE,
            "read_only": site.read_only,
            "namespaces": list(site.namespaces),
            "jobs": site.jobs.worth_showing(self.space.name),
            "loading": any(each.loading for each in readings),
            "age": now - min((each.as_of for each in readings if each.as_of), default=now),
            "kafka_error": next((each.error for each in readings if each.error), ""),
            "database_error": "",
        }
        html = site.templates.get_template(f"{name}.html").render(common | shown)
        return HTMLResponse(html, 400 if self.mistakes else code, _HEADERS)

    def go(self, path: str, **query: Any) -> Response:
        return RedirectResponse(self.link(path, **query), 303)
