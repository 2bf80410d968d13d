"""Whatever is declared either works, with the retry called as the original was, or is refused."""

import asyncio
import functools
import textwrap
from datetime import datetime
from decimal import Decimal
from importlib import import_module
from typing import Any
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kafka_retry import ConfigError, NotScheduled, RetryApp, task_of
from kafka_retry.handlers.handler import Handler
from kafka_retry.testing import RetryHarness


def passes_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def adds_a_keyword(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, session="open", **kwargs)

    return wrapper


def adds_the_first(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("open", *args, **kwargs)

    return wrapper


def takes_a_keyword(function):
    @functools.wraps(function)
    def wrapper(*args, tenant=None, **kwargs):
        assert tenant == "acme"
        return function(*args, **kwargs)

    return wrapper


def takes_the_first(function):
    @functools.wraps(function)
    def wrapper(request, *args, **kwargs):
        assert request == "request"
        return function(*args, **kwargs)

    return wrapper


def reads_the_first(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        assert args[0] == 7
        return function(*args, **kwargs)

    return wrapper


def fail_and_retry(harness, function, *args, **kwargs):
    with pytest.raises(ConnectionError) as caught:
        result = function(*args, **kwargs)
        asyncio.run(result)
    harness.advance("1h")
    return harness.task(task_of(caught.value))


class Calls(list):
    """A body that fails the first time."""

    def __call__(self, *values):
        self.append(values)
        if len(self) == 1:
            raise ConnectionError


@pytest.mark.parametrize(
    ("decorator", "args", "kwargs"),
    [
        (passes_on, (7, Decimal("1.10")), {}),
        (functools.lru_cache, (7,), {"amount": Decimal("1.10")}),
        (takes_a_keyword, (7, Decimal("1.10")), {"tenant": "acme"}),
        (takes_the_first, ("request", 7, Decimal("1.10")), {}),
        (reads_the_first, (7,), {"amount": Decimal("1.10")}),
    ],
)
def test_a_decorator_sees_the_retry_as_it_saw_the_call(app, harness, decorator, args, kwargs):
    calls = Calls()

    @app.retry("h", key="order")
    @decorator
    def charge(order: int, amount: Decimal):
        calls(order, amount)

    task = fail_and_retry(harness, charge, *args, **kwargs)
    assert (task.status, task.key, calls) == ("succeeded", "7", [(7, Decimal("1.10"))] * 2)


@pytest.mark.parametrize("injected", [[], ["session"]])
def test_a_decorator_may_supply_an_argument(app, harness, injected):
    first, last = Calls(), Calls()

    @app.retry("first", key="order", injected=injected)
    @adds_the_first
    def leading(session: str, order: int):
        first(session, order)

    @app.retry("last", key="order", injected=injected)
    @adds_a_keyword
    def trailing(order: int, session: str):
        last(session, order)

    assert [fail_and_retry(harness, each, 7).key for each in (leading, trailing)] == ["7", "7"]
    assert first == last == [("open", 7)] * 2


def test_partials_objects_and_static_methods(app, harness):
    calls = [Calls() for _ in range(5)]

    def send(number: int, amount: Decimal):
        calls[number](amount)

    class Plain:
        def __call__(self, amount: Decimal):
            send(1, amount)

    class Awaited:
        async def __call__(self, amount: Decimal):
            send(2, amount)

    class Service:
        @staticmethod
        @app.retry("under")
        def under(amount: Decimal):
            send(3, amount)

        @app.retry("over")
        @staticmethod
        def over(amount: Decimal):
            send(4, amount)

    callables = functools.partial(send, 0), Plain(), Awaited()
    declared = [app.retry(f"h{n}")(each) for n, each in enumerate(callables)]
    for function in *declared, Service().under, Service().over:
        assert fail_and_retry(harness, function, Decimal(3)).status == "succeeded"
    assert calls == [[(Decimal(3),)] * 2] * 5


def test_a_class_method_is_refused_in_either_order(app):
    def method(cls, amount: int): ...

    for function in method, classmethod(method):
        with pytest.raises(ConfigError, match=r"class ?method"):
            app.retry("h")(function)


def generator():
    yield


async def async_generator():
    yield


async def coroutine(): ...


@pytest.mark.parametrize("body", [generator, async_generator, coroutine])
def test_a_body_that_a_call_would_not_run_is_refused(app, body):
    with pytest.raises(ConfigError, match=r"generator|async def"):
        app.retry("h")(passes_on(passes_on(body)))


def test_a_generator_that_no_declaration_shows_is_run_by_the_worker(app, harness):
    def rows():
        raise ConnectionError
        yield

    task_id = app.retry("h", rule="none")(lambda: rows()).submit()
    harness.advance()
    assert harness.task(task_id).status == "dead"


def test_a_fault_of_our_own_is_not_scheduled_from_the_callers_error(app, harness, monkeypatch):
    monkeypatch.setattr(Handler, "new_task", lambda *_: 1 / 0)
    with pytest.raises(NotScheduled, match="ZeroDivisionError") as caught:
        app.retry("h")(Calls().__call__)()
    assert isinstance(caught.value.__cause__, ConnectionError)


POSTPONED = """
from __future__ import annotations
from dataclasses import dataclass
from typing import TYPE_CHECKING
from kafka_retry import RetryApp
if TYPE_CHECKING:
    from decimal import Decimal

app, seen = RetryApp("hints"), []

@app.retry("h")
def function(amount: Decimal, later: Later):
    seen.append((amount, later))

@dataclass
class Later:
    number: int
"""
DEFERRED = POSTPONED.replace("from __future__ import annotations", "")


@pytest.mark.parametrize("source", [POSTPONED, DEFERRED])
def test_hints_that_are_not_evaluated_yet(source, namespace, tmp_path, monkeypatch, retry_harness):
    (tmp_path / f"{namespace}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module = import_module(namespace)
    harness = retry_harness(module.app)
    module.app.send("h", {"amount": "1.10", "later": {"number": 2}})
    harness.advance()
    assert module.seen == [(Decimal("1.10"), module.Later(2))]


LAZY_IN_A_CYCLE = """
from kafka_retry import RetryApp
lazy from {name}_models import Order

app, seen = RetryApp("hints"), []

@app.retry("h")
def function(order: Order):
    seen.append(order.number)
"""
MODELS = """
from typing import NamedTuple
from {name} import function

class Order(NamedTuple):
    number: int
"""


@pytest.mark.parametrize("first", ["", "_models"])
def test_a_hint_from_a_circular_lazy_import(first, namespace, tmp_path, monkeypatch, retry_harness):
    (tmp_path / f"{namespace}.py").write_text(LAZY_IN_A_CYCLE.format(name=namespace))
    (tmp_path / f"{namespace}_models.py").write_text(MODELS.format(name=namespace))
    monkeypatch.syspath_prepend(tmp_path)
    import_module(namespace + first)
    module = import_module(namespace)
    harness = retry_harness(module.app)
    module.app.send("h", {"order": [2]})
    harness.advance()
    assert module.seen == [2]


def test_a_hint_that_nothing_defines_is_refused(app):
    def function(amount: "Decimall"): ...  # noqa: F821, UP037

    with pytest.raises(ConfigError, match="Decimall"):
        app.retry("h")(function)


HINTS = [int, str, float, Decimal, UUID, datetime, bytes, list[int], dict[str, Decimal], Any]
HINTS += [int | str, str | UUID, tuple[int, ...], set[str], Decimal | None]
_LEAVES = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), st.binary()),
    *(st.decimals(allow_nan=False), st.uuids(), st.dates(), st.timedeltas(), st.fractions()),
    st.datetimes(timezones=st.none() | st.timezones()),
)
VALUES = st.recursive(
    _LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.frozensets(_LEAVES, max_size=3)
        | st.dictionaries(_LEAVES, inner, max_size=3)
    ),
    max_leaves=5,
)
# With the parameters that each supplies, and the arguments that it takes for itself.
DECORATORS = [
    (lambda function: function, "", "", (), {}),
    (passes_on, "", "", (), {}),
    (adds_the_first, "session, ", "", (), {}),
    (adds_a_keyword, "", "session=None, ", (), {}),
    (takes_a_keyword, "", "", (), {"tenant": "acme"}),
    (takes_the_first, "", "", ("request",), {}),
]
# With the names that go by position, and those that go by keyword.
SHAPES = [
    ("a: A, b: B, ", "ab", ""),
    ("a: A, b: B, ", "a", "b"),
    ("a: A, b: B = None, ", "", "a"),
    ("a: A, /, *, b: B, ", "a", "b"),
    ("*a: A, b: B = None, ", "ab", ""),
    ("a: A, b: B = None, ", "a", "c"),
]


@settings(max_examples=400)
@given(
    *(st.sampled_from(DECORATORS), st.sampled_from(SHAPES), st.booleans()),
    st.tuples(st.sampled_from(HINTS), st.sampled_from(HINTS)),
    st.fixed_dictionaries(dict.fromkeys("abc", VALUES)),
)
def test_no_signature_decorator_or_value_loses_a_call(decoration, shape, stacked, hints, values):
    """The values need not fit their hints."""
    decorator, first, last, own_args, own_kwargs = decoration
    parameters, by_position, by_keyword = shape
    calls = Calls()
    scope = {"A": hints[0], "B": hints[1], "calls": calls}
    source = f"""
        def body({first}{parameters}{last}**more: A):
            calls(a, b, more)
    """
    exec(textwrap.dedent(source), scope)
    function = decorator(passes_on(scope["body"]) if stacked else scope["body"])
    args = *own_args, *(values[name] for name in by_position)
    kwargs = own_kwargs | {name: values[name] for name in by_keyword}
    app = RetryApp("property", follow_control=False)
    with RetryHarness(app) as harness:
        task = fail_and_retry(harness, app.retry("h")(function), *args, **kwargs)
    assert task.status == "succeeded" and calls[0] == calls[1]
