import io
import json
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from kafka_retry import ConfigError, NotScheduled


class Colour(StrEnum):
    RED = "red"


@dataclass(frozen=True)
class Line:
    price: Decimal
    tags: list[str] = field(default_factory=list)


class Order(BaseModel):
    order_id: int = Field(alias="orderId")
    lines: list[Line] = []


class Upload(BaseModel):
    content: bytes


class RushOrder(Order):
    courier: str = "bike"


class Point(NamedTuple):
    x: int
    y: list[int]


def failing(app, hint):
    """A handler of one parameter that always fails, and the values that it was given."""
    seen = []

    def function(value):
        seen.append(value)
        raise ConnectionError

    function.__annotations__["value"] = hint
    return app.retry("h", rule="1s")(function), seen


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Decimal, Decimal("9.90")),
        (datetime, datetime(2027, 1, 2, 3, 4, 5, 6, UTC)),
        (UUID, uuid4()),
        (bytes, bytes(range(256))),
        (Colour, Colour.RED),
        (float, float("inf")),
        (int, 10**30),
        (Line, Line(Decimal("1.10"), ["a"])),
        (Order, Order(orderId=7, lines=[Line(Decimal(1))])),
        (Upload, Upload(content=b"text")),
        (Point, Point(1, [2])),
        (dict[int, set[str]], {1: {"a", "b"}}),
        (Order | None, None),
        (Any, {"a": [1, 2.5, None, True, "\0 \N{PILE OF POO}"]}),
        (Any, Decimal("1.5")),
        (Any, (1, 2)),
        (Any, {1: "a"}),
        (Any, [Colour.RED]),
        (int, "7"),
        (str, "\ud800"),
        (Order, RushOrder(orderId=1)),
        (Iterable[int], [1, 2]),
    ],
)
def test_type_hints_restore_values(app, harness, hint, value):
    function, seen = failing(app, hint)
    with pytest.raises(ConnectionError):
        function(value)
    harness.advance("1s")
    assert seen == [value, value] and type(seen[1]) is type(value)


def looped():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Any, threading.Lock()),
        (Any, looped()),
        (int, object()),
        (Iterable[int], iter([1])),
        pytest.param(str, "x" * 900_000, id="too large"),
    ],
)
def test_a_value_that_would_not_come_back_is_named_but_never_stops_the_call(
    app, harness, hint, value
):
    function, seen = failing(app, hint)
    with pytest.raises(NotScheduled, match="parameter 'value'") as caught:
        function(value)
    assert seen[0] is value and isinstance(caught.value.__cause__, ConnectionError)
    with pytest.raises(NotScheduled, match="parameter 'value'"):
        function.submit(value)
    assert harness.tasks == []


def test_capturing_consumes_no_stream(app):
    @app.retry("h")
    def read(file, options):
        return file.read(), list(options["numbers"])

    assert read(io.StringIO("text"), {"numbers": iter([1, 2])}) == ("text", [1, 2])


def test_arguments_are_captured_before_the_function_changes_them(app, harness):
    seen = []

    @app.retry("h", rule="1s")
    def consume(items: dict[str, list[int]], *, order: Order):
        seen.append((items["a"].pop(), order.lines[0].tags.pop()))
        raise ConnectionError

    with pytest.raises(ConnectionError):
        consume({"a": [1, 2]}, order=Order(orderId=1, lines=[Line(Decimal(1), ["x", "y"])]))
    harness.advance("1s")
    assert seen == [(2, "y"), (2, "y")]


def test_any_signature_is_stored_by_name(app, harness):
    seen = []
    unstorable = object()

    @app.retry("h")
    def function(a: int, /, b: int = 2, *rest: Decimal, c=unstorable, **more: UUID):
        seen.append((a, b, rest, c, more))

    some_id = uuid4()
    task_id = function.submit(1, 5, Decimal(3), a=some_id)
    function.submit(1)
    harness.advance()
    assert seen == [(1, 5, (Decimal(3),), unstorable, {"a": some_id}), (1, 2, (), unstorable, {})]
    stored = {"a": 1, "b": 5, "rest": ["3"], "more": {"a": str(some_id)}}
    assert json.dumps(harness.task(task_id).arguments) == json.dumps(stored)


@pytest.mark.parametrize("hint", [threading.Thread, Callable[[], int], list[Iterator[int]]])
def test_a_hint_that_cannot_be_stored_is_refused_at_declaration(app, hint):
    with pytest.raises(ConfigError, match="handler 'h': the parameter 'value'"):
        failing(app, hint)
