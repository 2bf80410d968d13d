"""A value that fits its hint is stored, whatever library it comes from."""

import collections
import logging
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from enum import IntEnum
from types import MappingProxyType
from typing import Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import numpy
import pandas
import pytest
import pytz
from django.utils.functional import lazy
from django.utils.safestring import mark_safe
from pydantic import BaseModel, SecretStr

from kafka_retry import NotScheduled, Sensitive
from kafka_retry.core.errors import ConfigError
from kafka_retry.operate.submissions import MAX_LINE, json_lines
from tests.unit.test_arguments import failing

BERLIN = ZoneInfo("Europe/Berlin")


class Level(IntEnum):
    HIGH = 3


class Address(typing.TypedDict, total=False):
    street: typing.Required[str]
    rent: Decimal


class Tree(typing.TypedDict):
    home: Address
    children: list["Tree"]  # noqa: UP037


class Card(BaseModel):
    number: SecretStr
    pin: Sensitive[int]
    backup: "Card | None" = None  # noqa: UP037


class Cash(BaseModel):
    amount: Decimal


@dataclass
class Invoice:
    total: Decimal
    weight: float


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (str, mark_safe("<b>")),
        (str, lazy(lambda: "translated", str)()),
        (str, numpy.str_("text")),
        (int, Level.HIGH),
        (int, numpy.int64(3)),
        (int, True),
        (float, 3),
        (float, numpy.float32(0.1)),
        (float, Decimal("0.10")),
        (bool, numpy.True_),
        (bytes, bytearray(b"\xff")),
        (str | UUID, uuid4()),
        (str | Decimal, Decimal("1.10")),
        (datetime, pandas.Timestamp("2027-01-02 03:04:05", tz="Asia/Tokyo")),
        (datetime, pytz.timezone("US/Eastern").localize(datetime(2027, 7, 1))),  # noqa: DTZ001
        (datetime, datetime(2027, 7, 1, tzinfo=timezone(timedelta(seconds=3208)))),
        (timedelta, pandas.Timedelta("90s")),
        (dict[str, int], collections.OrderedDict(b=1, a=2)),
        (dict[str, int], collections.Counter("aab")),
        (Mapping[str, int], MappingProxyType({"a": 1})),
        (list[int], (1, 2)),
        (Sequence[int], range(3)),
        (Sequence[int], collections.deque([1, 2])),
        (dict[str, Any], {"total": Decimal("1.10"), "at": datetime(2027, 1, 1, tzinfo=BERLIN)}),
        (Address, {"street": "a", "rent": Decimal("1.10")}),
        (Tree, {"home": {"street": "a"}, "children": [{"home": {"street": "b"}, "children": []}]}),
        (Card | Cash, Cash(amount=Decimal("1.10"))),
    ],
)
def test_the_retry_gets_an_equal_value(app, harness, hint, value):
    function, seen = failing(app, hint)
    with pytest.raises(ConnectionError):
        function(value)
    harness.advance("1s")
    assert seen[1] == value


def retried(app, harness, hint, value):
    function, seen = failing(app, hint)
    function.submit(value)
    harness.advance()
    return seen[0]


@pytest.mark.parametrize("wall", [(2027, 3, 28, 2, 30), (2027, 10, 31, 2, 30), (1890, 1, 1)])
@pytest.mark.parametrize("fold", [0, 1])
def test_a_time_keeps_its_zone_even_in_a_skipped_or_repeated_hour(app, harness, wall, fold):
    moment = datetime(*wall, tzinfo=BERLIN, fold=fold)
    got = retried(app, harness, datetime, moment)
    assert (got.isoformat(), got.tzinfo) == (moment.isoformat(), BERLIN)


def test_a_default_dict_still_has_its_default(app, harness):
    assert retried(app, harness, dict[str, list], collections.defaultdict(list))["new"] == []


@pytest.mark.parametrize("hint", [Any, Mapping[str, int], frozendict[str, int]])
def test_a_frozen_dict_can_still_be_hashed(app, harness, hint):
    assert retried(app, harness, hint, frozendict(a=1)) in {frozendict(a=1)}


def test_an_array_is_still_an_array(app, harness):
    assert (retried(app, harness, Sequence[int], numpy.array([1, 2])) * 2).tolist() == [2, 4]


def test_secrets_deep_in_a_union_of_models_reach_the_handler_and_not_history(app, harness):
    card = Card(number="4111-1111", pin=7391, backup=Card(number="5500-0000", pin=8264))
    assert retried(app, harness, list[Cash | Card], [card]) == [card]
    shown = str(harness.tasks[0].arguments)
    assert not any(secret in shown for secret in ("4111", "7391", "5500", "8264"))


def test_what_cannot_be_stored_is_named_at_the_first_call_that_passes_it(app, harness, caplog):
    function = app.retry("h")(lambda value: 1 / value.real)

    class Unusual:
        real = 1

    with caplog.at_level(logging.WARNING):
        function(1), function(Unusual()), function(Unusual())
    (warning,) = caplog.messages
    assert "Unusual" in warning and "hint is Any" in warning
    Unusual.real = 0
    with pytest.raises(NotScheduled, match=r"Unusual.* hint is Any"):
        function(Unusual())


def test_a_bare_number_keeps_every_digit_for_a_decimal(app, harness):
    digits = "12345678901234567.890123456789"
    _, seen = failing(app, list[Invoice])
    handler = app._runtime.handlers["h"]
    arguments = f'{{"value": [{{"total": {digits}, "weight": 0.1}}]}}'
    restored = handler.restore({"arguments": arguments, "secrets": "", "extra": {}})
    assert restored == {"value": [Invoice(Decimal(digits), 0.1)]} and not seen


def test_an_endless_line_is_refused(tmp_path):
    with (path := tmp_path / "tasks.jsonl").open("wb") as file:
        file.write(b"{}\n{")
        file.truncate(100 * MAX_LINE)
    with pytest.raises(ConfigError, match="line 2: it passes 16,000,000 characters"):
        list(json_lines(path))
