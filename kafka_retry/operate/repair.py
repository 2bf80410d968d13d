"""An exported file of dead letters, in which an operator has edited the arguments."""

from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import (
    KEY_BEFORE_REPAIR,
    MAX_ARGUMENT_BYTES,
    OTHER_KEY,
    RAW_IS_RECORD,
    Event,
    is_locked,
)
from kafka_retry.core.jsontext import dumps, loads
from kafka_retry.handlers.records import MAX_RECORD_BYTES, value_text
from kafka_retry.handlers.secrets import Stored
from kafka_retry.operate.masks import edited
from kafka_retry.operate.submissions import json_lines
from kafka_retry.wire.public import shown_arguments
from kafka_retry.wire.sealing import why_locked


class _Line(NamedTuple):
    number: int
    generation: int | None
    handler: str | None
    arguments: str | None  # as text, which takes much less memory
    value: str | None  # of a consumed record


class Repairs:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[str, _Line] = {}
        for number, line in json_lines(path):
            self._add(number, line)
        if not self._lines:
            raise ConfigError(f"{path} holds no dead letters")

    def __len__(self) -> int:
        return len(self._lines)

    def has(self, dead: Event) -> bool:
        """Not if the task has died again since, so that running a file twice sends it once."""
        line = self._lines.get(dead["task_id"])
        return line is not None and line.generation in (None, dead["generation"])

    def apply(self, dead: Event) -> Event:
        line = self._lines[dead["task_id"]]
        if line.handler not in (None, dead["handler"]):
            raise self._error(line.number, "only the arguments can be changed, not the handler")
        if is_locked(dead) and (line.arguments or line.value) is not None:
            raise self._error(line.number, f"a repair needs encryption_keys: {why_locked(dead)}")
        if line.value not in (None, value_text(dead)):
            dead = self._with_value(dead, line)
        if line.arguments is None:
            return dead
        if not dead["arguments"]:
            raise self._error(line.number, "this record is not an event, so it has no arguments")
        if _parses_as(dead["arguments"], line.arguments):
            return dead
        try:
            stored = _edited(dead, loads(line.arguments))
        except ValueError as error:
            raise self._error(line.number, str(error)) from None
        if stored == (dead["arguments"], dead["secrets"], ""):
            return dead
        if sum(len(part.encode()) for part in stored) > MAX_ARGUMENT_BYTES:
            raise self._error(line.number, f"the arguments pass {MAX_ARGUMENT_BYTES:,} bytes")
        repaired = dead | {"arguments": stored.arguments, "secrets": stored.secrets}
        # Its key and its lane may have changed with them, so a worker works those out again.
        extra = {name: text for name, text in dead["extra"].items() if name != OTHER_KEY}
        return repaired | {"key": "", "lane": "", "extra": extra | {KEY_BEFORE_REPAIR: dead["key"]}}

    def _with_value(self, dead: Event, line: _Line) -> Event:
        value = (line.value or "").encode(errors="replace")
        if RAW_IS_RECORD not in dead["extra"]:
            raise self._error(line.number, "this task is not a consumed record, so it has no value")
        if len(value) + len(dead["arguments"]) > MAX_RECORD_BYTES:
            raise self._error(line.number, f"the record passes {MAX_RECORD_BYTES:,} bytes")
        return dead | {"raw": value, "extra": dead["extra"] | {RAW_IS_RECORD: "bytes"}}

    def _add(self, number: int, text: str) -> None:
        try:
            record: Any = loads(text)
            arguments = record.get("arguments")
            stored = None if arguments is None else dumps(arguments)
            value = record.get("value")
            value = value if isinstance(value, str | None) else dumps(value)
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise self._error(number, f"it is not JSON: {getattr(error, 'msg', error)}") from None
        except AttributeError:
            raise self._error(number, "each line must be one JSON object") from None
        try:
            task_id = str(UUID(record["task_id"].strip()))
        except KeyError, ValueError, AttributeError:
            raise self._error(number, "task_id must be the task's UUID") from None
        if "arguments" not in record or not isinstance(arguments, dict | None):
            raise self._error(number, "arguments must be a JSON object")
        if not isinstance(record.get("generation"), int | None):
            raise self._error(number, "generation must be a whole number")
        if task_id in self._lines:
            raise self._error(number, f"line {self._lines[task_id].number} has the same task")
        self._lines[task_id] = _Line(
            number, record.get("generation"), record.get("handler"), stored, value
        )

    def _error(self, number: int, text: str) -> ConfigError:
        return ConfigError(f"{self._path}, line {number}: {text}")


def _edited(dead: Event, shown: dict[str, Any]) -> Stored:
    if RAW_IS_RECORD not in dead["extra"]:
        return edited(Stored(dead["arguments"], dead["secrets"]), shown)
    # A record's headers are masked where it is shown, and so are put back as secrets are.
    masked = edited(Stored(shown_arguments(dead), dead["arguments"]), shown)
    return Stored(masked.whole())


def _parses_as(stored: str, edited: str) -> bool:
    try:
        return dumps(loads(stored)) == edited
    except ValueError:
        return False
