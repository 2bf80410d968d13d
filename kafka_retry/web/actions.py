"""The pages that act. Each takes exactly what its page showed."""

from functools import partial
from math import inf

from starlette.responses import Response

from kafka_retry.core.errors import ConfigError
from kafka_retry.core.filters import Filter, parse_task_id, version_name
from kafka_retry.core.overrides import parse_override
from kafka_retry.db import queries
from kafka_retry.operate import config
from kafka_retry.operate.fit import would_be_held
from kafka_retry.web import pages
from kafka_retry.web.bodies import Refusal
from kafka_retry.web.jobs import ON_DEAD_LETTERS, VERBS, Job
from kafka_retry.web.lists import PAGE
from kafka_retry.web.visit import Visit


def choose(visit: Visit) -> Response:
    """Freeze a choice of dead letters, at an address that always means the same ones."""
    if (action := visit.query.get("action", "")) not in ON_DEAD_LETTERS:
        raise Refusal(404, "there is no such action")
    if "selection" not in visit.query:
        wanted = visit.filter()
    elif ticked := visit.query.getlist("tick"):
        wanted = Filter(frozen=frozenset(ticked))
    else:
        wanted, visit.mistakes["tick"] = None, "Tick some dead letters first."
    if not wanted:
        return pages.dead(visit)
    visit.site.jobs.count(job := visit.site.jobs.add(Job(visit.space.settings, action, wanted)))
    return visit.go(f"/confirm/{job.id}")


def confirm(visit: Visit) -> Response:
    job = visit.job(visit.request.path_params["id"])
    if visit.request.method == "POST" and job.shown:
        typed = visit.form.get("rate", "").strip()
        try:
            rate = parse_override("rate", typed) if typed else inf
        except ConfigError as error:
            visit.mistakes["rate"] = str(error)
        else:
            job.rate = typed
            visit.site.jobs.start(job, visit.user, rate)
            return visit.go(f"/jobs/{job.id}")
    groups = job.shown.groups if job.shown and job.action == "replay" else ()
    return visit.page("confirm", job=job, holds=list(would_be_held(job.control, groups))[:5])


def progress(visit: Visit) -> Response:
    job = visit.job(visit.request.path_params["id"])
    if visit.request.method == "POST":
        visit.site.jobs.stop(job)
        return visit.go(f"/jobs/{job.id}")
    return visit.page("job", job=job)


def taken(visit: Visit) -> Response:
    job, start = visit.job(visit.request.path_params["id"]), visit.number("start")
    wanted = Filter(task_ids=frozenset(job.taken[start : start + PAGE]))
    read = partial(queries.list_tasks, wanted=wanted)
    rows, error = visit.space.history(read) if wanted.task_ids else ([], "")
    return visit.page("taken", job=job, tasks=rows or [], start=start, database_error=error)


def act_on_task(visit: Visit) -> Response:
    task_id, form = parse_task_id(visit.request.path_params["id"]), visit.form
    if (action := form.get("action", "")) not in VERBS:
        raise Refusal(404, "there is no such action")
    frozen = None
    if "generation" in form and action in ON_DEAD_LETTERS:
        frozen = frozenset([version_name({"task_id": task_id, "generation": form["generation"]})])
    wanted = Filter(task_ids=frozenset([task_id]), frozen=frozen)
    job = Job(visit.space.settings, action, wanted, only_if_open="generation" in form)
    visit.site.jobs.start(visit.site.jobs.add(job), visit.user)
    return visit.go(f"/tasks/{task_id}", job=job.id)


def change_handler(visit: Visit) -> Response:
    settings, form, who = visit.space.settings, visit.form, visit.user
    handler, field, value = (form.get(name, "").strip() for name in ("handler", "field", "value"))
    action, lane = form.get("action"), form.get("lane", "")
    try:
        if action in ("pause", "resume"):
            (config.pause if action == "pause" else config.resume)(settings, handler, lane, who)
        elif action == "unset":
            config.unset(settings, handler, [field], who, lane)
        else:
            config.set_values(settings, handler, {field: value}, who, lane)
    except ConfigError as error:
        visit.mistakes["value"] = str(error)
        visit.space.wait_for_control()
        return pages.handlers(visit)
    visit.site.readings.forget()
    return visit.go("/handlers", name=visit.query.get("name"), lane=visit.query.get("lane"))
