"""The pages that only show."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from math import inf
from typing import Any

from sqlalchemy import Connection
from starlette.responses import Response

from kafka_retry.core.control import Control
from kafka_retry.core.event import HELD, STATUSES
from kafka_retry.core.filters import Filter
from kafka_retry.core.overrides import FIELDS as LIVE_FIELDS
from kafka_retry.db import queries
from kafka_retry.operate import config
from kafka_retry.operate.names import with_aliases
from kafka_retry.operate.status import open_breakers
from kafka_retry.web import views
from kafka_retry.web.bodies import Refusal
from kafka_retry.web.lists import PAGE, Graveyard, Which
from kafka_retry.web.visit import Visit
from kafka_retry.wire.ids import is_uuid

_HANDLERS_A_PAGE = 60
_STATUSES = *STATUSES, HELD


def overview(visit: Visit) -> Response:
    space, by_day = visit.space, visit.query.get("range") == "24h"
    status, dead = space.status(), space.dead(Filter())
    activity, database_error = space.history(partial(views.activity, by_day))
    total = dead.value.total if dead.value else None
    return visit.page(
        "overview",
        status,
        dead,
        status=status.value,
        dead=total,
        troubles=views.troubles(status.value, total),
        activity=activity,
        by_day=by_day,
        database_error=database_error,
    )


def tasks(visit: Visit) -> Response:
    status, wanted = visit.query.get("status") or None, visit.filter()
    if status not in (None, *_STATUSES):
        visit.mistakes["status"] = f"a status is one of {', '.join(_STATUSES)}"
    after = queries.Cursor.parse(visit.query["after"]) if "after" in visit.query else None

    def search(wanted: Filter, connection: Connection, namespace: str) -> Any:
        whole = queries.with_secret_keys(connection, visit.space.settings, wanted)
        return queries.search(connection, namespace, replace(whole, limit=PAGE), status, after)

    found, error = None, ""
    if wanted and not visit.mistakes:
        control = visit.space.control(any_age=not wanted.handler).value or Control()
        found, error = visit.space.history(partial(search, with_aliases(control, wanted)))
    rows, older = found or ([], None)
    return visit.page("tasks", tasks=rows, older=older, statuses=_STATUSES, database_error=error)


def task(visit: Visit) -> Response:
    if not is_uuid(task_id := visit.request.path_params["id"].lower()):
        raise Refusal(404, "that is not a task id")
    found, error = visit.space.history(partial(queries.find_task, task_id=task_id))
    job = visit.site.jobs.find(visit.query.get("job", ""), visit.space.name)
    code = 200 if found or error else 404
    return visit.page("task", code=code, task=found, task_id=task_id, job=job, database_error=error)


def open_tasks(visit: Visit) -> Response:
    which, start = Which(*(visit.query.get(n, "") for n in Which._fields)), visit.number("start")
    backlog = visit.space.backlog(which, start)
    return visit.page("open", backlog, backlog=backlog.value, which=which, start=start)


def dead(visit: Visit) -> Response:
    if not (wanted := visit.filter()):
        return visit.page("dead", dead=None)
    moment, _, version = visit.query.get("after", "").partition("_")
    before = inf, ""
    with suppress(ValueError):
        before = float(moment), version
    reading = visit.space.dead(wanted, str(visit.typed or ""), before)
    shown = reading.value and visit.typed | _times_of(reading.value)
    return visit.page("dead", reading, dead=reading.value, shown=shown)


def _times_of(dead: Graveyard) -> dict[str, str]:
    """Bounds for an action on these dead letters, which leave out any that dies later."""
    last = max((group.last for group in dead.groups), default=0)
    times = {"since": dead.wanted.since, "until": min(dead.wanted.until or inf, last + 2e-6)}
    return {n: datetime.fromtimestamp(at, UTC).isoformat() for n, at in times.items() if at}


def topics(visit: Visit) -> Response:
    status = visit.space.status()
    return visit.page("topics", status, status=status.value)


def handlers(visit: Visit) -> Response:
    space, named = visit.space, visit.query.get("name", "").strip()
    rates, database_error = space.history(views.success_by_number)
    control = (reading := space.control()).value or Control()
    rows = views.handlers(control, list(rates or ()))
    exact = [row for row in rows if row["name"] == control.names(named)[0]]
    rows = exact or [row for row in rows if named.lower() in row["name"].lower()]
    backlogs = [space.backlog(Which())] if any("lane" in row["settings"] for row in rows) else []
    backlog = backlogs[0].value if backlogs else None
    for row in rows[:_HANDLERS_A_PAGE]:
        asked = visit.query.get("lane", "") if exact else ""
        row["lanes"] = views.lanes(control, row["name"], backlog, asked)
    return visit.page(
        "handlers",
        reading,
        *backlogs,
        known=reading.value is not None,
        exact=not backlog or backlog.exact,
        handlers=rows[:_HANDLERS_A_PAGE],
        total=len(rows),
        rates=rates or {},
        breakers=open_breakers(control),
        changes=config.changes(control)[:20],
        fields=list(LIVE_FIELDS),
        database_error=database_error,
    )
