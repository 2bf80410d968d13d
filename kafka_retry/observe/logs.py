"""The package's logger, and a log format that names the running task."""

import json
import logging
import time
from datetime import UTC, datetime
from typing import Literal

from kafka_retry.core.attempt import current_attempt

log = logging.getLogger("kafka_retry")


class Throttled:
    """Logs each kind of trouble once in a while, however often it happens."""

    def __init__(self, interval: float = 10.0) -> None:
        self._interval = interval
        self._quiet_until: dict[str, float] = {}

    def warning(self, message: str, *args: object) -> None:
        self._say(logging.WARNING, message, *args)

    def error(self, message: str, *args: object) -> None:
        self._say(logging.ERROR, message, *args)

    def _say(self, level: int, message: str, *args: object) -> None:
        now = time.monotonic()
        if now >= self._quiet_until.get(message, now):
            self._quiet_until[message] = now + self._interval
            log.log(level, message, *args)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        attempt, task_id = current_attempt(), getattr(record, "task_id", None)
        task = {"task_id": task_id} if task_id else {}
        if attempt:
            task = {
                "task_id": attempt.task_id,
                "handler": attempt.handler,
                "attempt": attempt.number,
            }
        if not self._as_json:
            head, newline, rest = super().format(record).partition("\n")
            return f"{head}{f' [task {attempt.task_id}]' if attempt else ''}{newline}{rest}"
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry | task)


def setup_logging(level: str = "info", format: Literal["text", "json"] = "text") -> None:
    """Log to standard error, with the task id on every line written during an attempt.

    As `logging.basicConfig` does, it leaves alone any handlers that the program has set up.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=format == "json"))
    logging.basicConfig(handlers=[handler], level=level.upper())
    log.setLevel(level.upper())
    logging.getLogger("alembic").setLevel(logging.WARNING)
