"""The JSON API: failures and late results in, and a task's state out."""

import json
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError
from sqlalchemy import Engine
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from kafka_retry.calling.lease import late_result
from kafka_retry.calling.sender import Sender, off_loop
from kafka_retry.core.errors import ConfigError, NotScheduled, Unavailable
from kafka_retry.db import database, queries
from kafka_retry.operate.submissions import LateResult, Submission, explain, parse_json
from kafka_retry.settings import Settings
from kafka_retry.web import openapi
from kafka_retry.web.bodies import Refusal, read_body
from kafka_retry.wire.headers import trace_in
from kafka_retry.wire.ids import is_uuid

_BATCH = TypeAdapter(Annotated[list[Submission], Field(min_length=1, max_length=openapi.MAX_BATCH)])


class Api:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sender = Sender(settings.model_copy(update={"follow_control": False}), {})

    def routes(self) -> list[Route]:
        return [
            _route("POST", "/api/tasks", self._submit, 202),
            _route("POST", "/api/results", self._resolve, 202),
            _route("GET", "/api/tasks/{id}", self._task, 200),
            Route("/openapi.json", lambda _: JSONResponse(openapi.document())),
            Route("/healthz", lambda _: Response("ok")),
        ]

    async def _submit(self, request: Request) -> Any:
        body = parse_json(await _json_body(request))
        is_batch = isinstance(body, list)
        given = _BATCH.validate_python(body) if is_batch else [Submission.model_validate(body)]
        trace = trace_in(request.headers.get)
        tasks = []
        for index, submission in enumerate(given):
            try:
                tasks.append(submission.event(time.time(), self._settings, trace))
            except ConfigError as error:
                raise Refusal(422, f"{index}: {error}" if is_batch else str(error)) from None
        await off_loop(self._sender.send, tasks)
        ids = [task["task_id"] for task in tasks]
        return {"task_ids": ids} if is_batch else {"task_id": ids[0]}

    async def _resolve(self, request: Request) -> Any:
        result = LateResult.model_validate_json(await _json_body(request))
        write = late_result(self._sender, result.token, result.failure())
        await off_loop(self._sender.deliver, [write], [])
        return {}

    async def _task(self, request: Request) -> Any:
        def find(task_id: str) -> Any:
            with database.transaction(self._engine) as connection:
                return queries.find_task(connection, self._settings.namespace, task_id)

        task_id = request.path_params["id"].lower()
        if not (task := is_uuid(task_id) and await run_in_threadpool(find, task_id)):
            raise Refusal(404, "history has no such task, or not yet")
        return task

    @cached_property
    def _engine(self) -> Engine:
        return database.connect(self._settings.database_url)


async def _json_body(request: Request) -> bytes:
    if (
        request.headers.get("content-type", "").partition(";")[0].strip().lower()
        != "application/json"
    ):
        raise Refusal(415, "Content-Type must be application/json")
    return (await read_body(request)).removeprefix(b"\xef\xbb\xbf")


def _route(method: str, path: str, answer: Callable[[Request], Awaitable[Any]], ok: int) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            status, content = ok, await answer(request)
        except Refusal as refusal:
            status, content = refusal.status, {"error": str(refusal)}
        except ValidationError as invalid:
            status, content = 422, {"error": explain(invalid)}
        except ConfigError as error:
            status, content = 422, {"error": str(error)}
        except (NotScheduled, Unavailable) as error:
            status, content = 503, {"error": str(error)}
        text = json.dumps(content, default=datetime.isoformat)
        return Response(text, status, {"x-content-type-options": "nosniff"}, "application/json")

    return Route(path, endpoint, methods=[method])
