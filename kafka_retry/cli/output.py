"""Tables and JSON. Users' text is printed as text: never as markup or terminal control codes."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from datetime import datetime
from typing import Any

import simplejson
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_STYLES = {"succeeded": "green", "dead": "red", "waiting": "yellow", "held": "red"}
_STYLES |= {"ok": "green", "error": "red", "warning": "yellow"}
_CELL_LENGTH = 80


def console() -> Console:
    terminal = Console(markup=False, highlight=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = 10_000  # a pipe gets whole lines
    return terminal


def print_json(records: Iterable[Mapping[str, Any]]) -> None:
    encode = simplejson.JSONEncoder(default=datetime.isoformat).encode  # it writes a Decimal whole
    for record in records:
        print(encode(record))


def print_records(
    records: Sequence[Mapping[str, Any]],
    columns: Sequence[str],
    as_json: bool,
    footer: str = "",
    clip: bool = True,
) -> None:
    if as_json:
        print_json(records)
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in columns if records else ():
        numbers = all(type(record[name]) is int for record in records)
        table.add_column(
            heading(name),
            overflow="fold",
            justify="right" if numbers else "left",
            min_width=36 if name == "task_id" else None,  # of no use unless it can be copied whole
        )
    for record in records:
        table.add_row(*((_cell if clip else text)(record[name]) for name in columns))
    if records:
        console().print(table, crop=False)
    if footer:
        print(footer)


def print_fields(fields: Mapping[str, object]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for name, value in fields.items():
        if value not in (None, ""):
            table.add_row(heading(name), text(value))
    console().print(table)


def counting[T](items: Iterable[T]) -> Iterator[T]:
    """Shows on a terminal how many have been read so far."""
    terminal = Console(stderr=True)
    shown = terminal.is_terminal and sys.stdout.isatty()  # or it would capture redirected output
    with terminal.status("Reading") if shown else nullcontext() as status:
        for number, item in enumerate(items):
            if status and not number % 5000:
                status.update(f"Reading: {number:,}")
            yield item


def heading(name: str) -> str:
    words = name.removesuffix("_at").removesuffix("_id").replace("_", " ")
    return {"number": "#", "at": "When"}.get(name, words.capitalize())


def text(value: object) -> Text:
    if isinstance(value, datetime):
        value = value.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
    plain = f"{value:,}" if type(value) is int else "" if value is None else str(value)
    return Text(_CONTROL.sub(lambda m: f"\\x{ord(m[0]):02x}", plain), _STYLES.get(plain, ""))


def error_of(record: Mapping[str, Any]) -> str:
    return ": ".join(filter(None, (record["error_type"], record["error_message"])))


def _cell(value: object) -> Text:
    cell = text(" ".join(value.split()) if isinstance(value, str) else value)
    cell.truncate(_CELL_LENGTH, overflow="ellipsis")
    return cell
