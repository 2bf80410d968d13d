"""Tasks and results as JSON, for the HTTP API and `kafka-retry submit`."""

import json
from collections.abc import Iterator
from functools import partial
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictInt,
    StrictStr,
    ValidationError,
    model_validator,
)

from kafka_retry.core import jsontext
from kafka_retry.core.durations import parse_duration
from kafka_retry.core.errors import ConfigError, GiveUp, RetryAfter
from kafka_retry.core.event import (
    FAILED,
    MAX_MESSAGE_LENGTH,
    MAX_NAME_LENGTH,
    MAX_TRACEBACK_LENGTH,
    Event,
    hide_error,
    new_task,
)
from kafka_retry.core.leases import Token
from kafka_retry.core.rules import parse_rule
from kafka_retry.handlers.arguments import Unstorable, refuse_if_marked, within_limit
from kafka_retry.handlers.keys import key_text
from kafka_retry.handlers.options import check_name
from kafka_retry.handlers.secrets import Stored
from kafka_retry.handlers.values import snapshot
from kafka_retry.settings import Settings
from kafka_retry.wire.ids import new_id, task_id_for

_LONGEST_KEY = 10_000
MAX_LINE = 16_000_000  # room for the largest arguments, with every character escaped


def _passes(check: Any) -> AfterValidator:
    return AfterValidator(lambda value: (check(value), value)[1])


Duration = Annotated[str, _passes(parse_duration), Field(examples=["30s"])]


class Error(BaseModel):
    model_config = ConfigDict(extra="forbid")

    type: str = ""
    message: str = ""
    traceback: str = ""


class Submission(BaseModel):
    """A call that failed, or without `error`, one to make."""

    model_config = ConfigDict(extra="forbid")

    handler: Annotated[str, _passes(check_name)]
    arguments: dict[str, Any] = {}
    id: Annotated[StrictStr, Field(min_length=1, max_length=1000)] | StrictInt | None = Field(
        None, description="A UUID, or any text that names this call among the handler's."
    )
    key: Annotated[StrictStr, Field(max_length=_LONGEST_KEY)] | StrictInt | None = None
    error: Error | str | None = None
    delay: Duration | None = Field(None, description="Until the first attempt; not with `error`.")
    rule: str | None = None
    secrets: list[str] = Field([], description="The arguments to keep out of history.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.delay and self.error is not None:
            raise ValueError("delay: a failure's delay comes from its rule")
        if unknown := set(self.secrets) - self.arguments.keys():
            raise ValueError(f"secrets: {min(unknown)!r:.60} is not one of the arguments")
        return self

    def _stored(self) -> Stored:
        """Written again as it was read, so that a number keeps every digit."""
        for name, value in self.arguments.items():
            refuse_if_marked(name, snapshot(value, {}, set()))
        stored = Stored(jsontext.dumps(self.arguments))
        return within_limit(stored.sealed(self.secrets) if self.secrets else stored)

    def event(self, now: float, settings: Settings, trace: dict[str, str]) -> Event:
        if self.secrets:
            settings.check_may_store_secrets("the task")
        rule = "" if self.rule is None else parse_rule(self.rule, settings.timezone).text
        try:
            stored = self._stored()
        except Unstorable as why:
            raise ConfigError(f"arguments: {why}") from None
        task_id = new_id() if self.id is None else task_id_for(self.handler, str(self.id))
        task = new_task(
            task_id,
            self.handler,
            key_text(self.key, stored.secret_texts() if self.secrets else set()),
            stored.arguments,
            now,
        )
        task["due_at"] += parse_duration(self.delay or "0s")
        task["secrets"], task["rule"], task["extra"] = stored.secrets, rule, trace
        if self.error is not None:
            error = Error(message=self.error) if isinstance(self.error, str) else self.error
            task["kind"], task["error_type"] = FAILED, error.type[:MAX_NAME_LENGTH]
            task["error_message"] = error.message[:MAX_MESSAGE_LENGTH]
            task["traceback"] = error.traceback[-MAX_TRACEBACK_LENGTH:]
            if stored.secrets:
                hide_error(task)
        return task


class LateResult(BaseModel):
    """Success, or with `error` a failure."""

    model_config = ConfigDict(extra="forbid")

    token: Annotated[str, _passes(Token.parse)]
    error: str | None = None
    retry_after: Duration | None = None
    give_up: bool = False

    def failure(self) -> BaseException | str | None:
        if self.give_up:
            return GiveUp(self.error or "")
        return RetryAfter(self.retry_after) if self.retry_after else self.error


def parse_json(text: str | bytes) -> Any:
    try:
        return jsontext.loads(text)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise ConfigError(
            f"it is not JSON: {getattr(error, 'msg', type(error).__name__)}"
        ) from None


def explain(invalid: ValidationError) -> str:
    """The first fault, by the path of its field."""
    error = invalid.errors()[0]
    path = ".".join(str(part) for part in error["loc"] if not _is_union_member(part))
    message = error["msg"].removeprefix("Value error, ")
    return f"{path}: {message}" if path else message


def _is_union_member(part: object) -> bool:
    return part in ("Error", "str", "int", "constrained-str")


def json_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines of a file that are not blank, in any of JSON's encodings."""
    try:
        with path.open("rb") as file:
            lines = TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]))
            for number, line in enumerate(iter(partial(lines.readline, MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    raise ConfigError(f"{path}, line {number}: it passes {MAX_LINE:,} characters")
                if line.strip():
                    yield number, line
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"cannot read {path}: {error}") from None
