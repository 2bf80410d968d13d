"""The API's OpenAPI document, made from the models that check its requests."""

from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic.json_schema import models_json_schema

from kafka_retry.core.event import STATUSES
from kafka_retry.operate.submissions import LateResult, Submission

MAX_BATCH = 1000

_TEXT = {"type": "string"}


def _json(schema: Any, description: str = "") -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties}


def _errors(**by_status: str) -> dict[str, Any]:
    return {status[1:]: _json(_object(error=_TEXT), why) for status, why in by_status.items()}


def _post(summary: str, body: Any, answer: Any) -> dict[str, Any]:
    errors = _errors(
        _413="The body is larger than 4 MiB.",
        _415="The body is not application/json.",
        _422="The message names the field at fault. Nothing was stored.",
        _503="Kafka did not confirm it. It may still be stored.",
    )
    responses = {"202": _json(answer, "The broker has acknowledged it.")} | errors
    return {"post": {"summary": summary, "requestBody": _json(body), "responses": responses}}


@cache
def document() -> dict[str, Any]:
    models: Any = [(model, "validation") for model in (Submission, LateResult)]
    refs, schemas = models_json_schema(models, ref_template="#/components/schemas/{model}")
    one, result = (refs[model] for model in models)
    batch = {"type": "array", "items": one, "minItems": 1, "maxItems": MAX_BATCH}
    ids = _object(task_id=_TEXT, task_ids={"type": "array", "items": _TEXT})
    task = _object(
        task_id=_TEXT,
        status={"enum": list(STATUSES)},
        attempts={"type": "integer"},
        history={"type": "array", "items": {"type": "object"}},
    )
    state = {
        "summary": "A task's state and history",
        "parameters": [{"name": "id", "in": "path", "required": True, "schema": _TEXT}],
        "responses": {"200": _json(task, "As the database has it.")}
        | _errors(_404="It is not in history, or not yet.", _503="The database is down."),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "kafka-retry", "version": version("kafka-retry")},
        "paths": {
            "/api/tasks": _post("Store a task, or a batch", {"oneOf": [one, batch]}, ids),
            "/api/results": _post("Report a late result", result, _object()),
            "/api/tasks/{id}": {"get": state},
        },
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}, {}],
    }
