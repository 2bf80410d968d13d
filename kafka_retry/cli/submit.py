"""`kafka-retry submit`, for shell scripts."""

import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
lazy from pydantic import ValidationError

from kafka_retry.cli.options import Target
from kafka_retry.core.errors import ConfigError, NotScheduled, Unavailable
from kafka_retry.core.event import Event
lazy from kafka_retry.calling.sender import Sender
lazy from kafka_retry.operate.submissions import Submission, explain, json_lines, parse_json

_PART = 1000


def submit(
    target: Target,
    handler: Annotated[str | None, typer.Argument(metavar="[HANDLER]")] = None,
    arguments: Annotated[str, typer.Argument(metavar="[JSON]", help="An object.")] = "{}",
    file: Annotated[Path | None, typer.Option(help="JSON Lines; - is standard input.")] = None,
    id: Annotated[str | None, typer.Option(help="Names this call among the handler's.")] = None,
    key: Annotated[str | None, typer.Option(help="The business key.")] = None,
    error: Annotated[str | None, typer.Option(help="It has failed once, like this.")] = None,
    delay: Annotated[str | None, typer.Option(help="As in 30s.")] = None,
    rule: str | None = None,
) -> None:
    """Store one task, or one for each line of a file, and print their ids."""

    one = {"handler": handler, "id": id, "key": key, "error": error, "delay": delay, "rule": rule}
    if bool(file) == any(value is not None for value in one.values()):
        raise ConfigError("give a handler and its arguments, or --file alone")
    settings = target.settings(follow_control=False)

    def task_in(where: str, text: str, fields: dict[str, str | None]) -> Event:
        try:
            given = fields | {"arguments": parse_json(text)} if fields else parse_json(text)
            return Submission.model_validate(given).event(time.time(), settings, {})
        except ValidationError as invalid:
            raise ConfigError(where + explain(invalid)) from None
        except ConfigError as why:
            raise ConfigError(f"{where}{why}") from None

    if file:  # all are checked before any is sent
        lines = json_lines(Path("/dev/stdin") if str(file) == "-" else file)
        tasks = [task_in(f"line {number}: ", line, {}) for number, line in lines]
    else:
        tasks = [task_in("", arguments, one)]
    with closing(Sender(settings, {})) as sender:
        for start in range(0, len(tasks), _PART):
            try:
                sender.send(part := tasks[start : start + _PART])
            except NotScheduled as refusal:
                raise Unavailable(str(refusal)) from None
            typer.echo("\n".join(task["task_id"] for task in part))
