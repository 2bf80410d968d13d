"""Tables and JSON. Users' text is printed as text: never as markup or terminal control codes."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_STYLES = {"succeeded": "green", "dead": "red", "waiting": "yellow"}
_CELL_LENGTH = 80


def console() -> Console:
    terminal = Console(markup=False, highlight=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = 10_000  # a pipe gets whole lines
    return terminal


def print_json(records: Iterable[Mapping[str, Any]]) -> None:
    encode = json.JSONEncoder(default=datetime.isoformat).encode
    for record in records:
        print(encode(record))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        # An id is of no use unless it can be copied whole.
        table.add_column(heading, overflow="fold", min_width=36 if heading == "Task" else None)
    for row in rows:
        table.add_row(*(_cell(value) for value in row))
    console().print(table, crop=False)


def print_fields(fields: Mapping[str, object]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for name, value in fields.items():
        if value not in (None, ""):
            table.add_row(name, text(value))
    console().print(table)


def text(value: object) -> Text:
    if isinstance(value, datetime):
        value = value.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
    plain = "" if value is None else str(value)
    return Text(_CONTROL.sub(lambda m: f"\\x{ord(m[0]):02x}", plain), _STYLES.get(plain, ""))


def error_of(record: Mapping[str, Any]) -> str:
    return ": ".join(filter(None, (record["error_type"], record["error_message"])))


def _cell(value: object) -> Text:
    cell = text(" ".join(value.split()) if isinstance(value, str) else value)
    cell.truncate(_CELL_LENGTH, overflow="ellipsis")
    return cell
