"""Copying argument values before a call, and comparing them with what a retry would get."""

import dataclasses
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from copy import copy, deepcopy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import repeat
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from kafka_retry.core.event import MAX_ARGUMENT_BYTES
from kafka_retry.handlers.schema import Codecs

MAX_DEPTH = 64

_IMMUTABLE = frozenset(
    {type(None), bool, int, float, str, bytes, Decimal, UUID, datetime, date, time, timedelta}
)
_COLLECTIONS = (list, tuple, set, frozenset, deque)


@dataclasses.dataclass
class Refused:
    """Stands in a snapshot for a value that cannot be stored."""

    why: str


def snapshot(value: Any, codecs: Codecs) -> Any:
    """A copy that the function cannot change. It never raises, and consumes nothing."""
    if type(value) in _IMMUTABLE:
        return value
    try:
        return _Copier(codecs).copy(value, MAX_DEPTH)
    except Exception as error:
        return Refused(str(error))


def all_immutable(values: Any) -> bool:
    return _IMMUTABLE.issuperset(map(type, values))


class _Copier:
    """It counts what it copies, so that a huge or self-repeating value is refused quickly."""

    def __init__(self, codecs: Codecs) -> None:
        self._codecs = codecs
        self._items = 0

    def copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in _IMMUTABLE:
            return value
        if kind in self._codecs:
            return deepcopy(value)
        if not depth:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if isinstance(value, dict):
            clone = copy(value) if kind is not dict else value.copy()
            if not self._flat(value.values()):
                clone.update({name: self.copy(item, depth - 1) for name, item in value.items()})
            return clone
        if kind in _COLLECTIONS:
            return kind(value if self._flat(value) else [self.copy(v, depth - 1) for v in value])
        if (fields := fields_of(value)) is not None:
            clone = copy(value)
            if not self._flat(fields.values()):
                for name, item in fields.items():
                    _set_field(clone, name, self.copy(item, depth - 1))
            return clone
        if isinstance(value, tuple) and hasattr(value, "_make"):
            self._flat(value)
            return value._make(self.copy(item, depth - 1) for item in value)
        if isinstance(value, Iterator):
            raise ValueError(f"a {kind.__name__} can be read only once")
        return copy(value) if isinstance(value, (*_COLLECTIONS, bytearray)) else value

    def _flat(self, items: Collection[Any]) -> bool:
        self._items += len(items)
        if 2 * self._items > MAX_ARGUMENT_BYTES:  # each takes a character and a comma at least
            raise ValueError(f"it would take more than {MAX_ARGUMENT_BYTES:,} bytes")
        return all_immutable(items)


def fields_of(value: Any) -> Mapping[str, Any] | None:
    if isinstance(value, BaseModel):
        return vars(value) | value.model_extra if value.model_extra else vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _set_field(clone: Any, name: str, item: Any) -> None:
    if isinstance(clone, BaseModel) and clone.model_extra and name in clone.model_extra:
        clone.model_extra[name] = item
    else:
        object.__setattr__(clone, name, item)  # which frozen classes allow


def same(sent: Any, restored: Any, codecs: Codecs) -> bool:
    """Equal, and of the same types throughout: a plain string is not the enum that it equals."""
    kind = type(sent)
    if kind is not type(restored):
        # Type hints may widen a number, as in 5 passed for a float or a Decimal.
        numbers = kind in (int, float) and type(restored) in (int, float, Decimal)
        return numbers and sent == restored
    if kind in _IMMUTABLE:
        return bool(sent == restored or (sent != sent and restored != restored))
    if kind in codecs:  # which need not define equality
        return bool(codecs[kind].encode(sent) == codecs[kind].encode(restored))
    if isinstance(sent, dict):
        return (
            sent.keys() == restored.keys()
            and set(map(type, sent)) == set(map(type, restored))
            and all(map(same, sent.values(), map(restored.get, sent), repeat(codecs)))
        )
    if isinstance(sent, list | tuple | deque):
        return len(sent) == len(restored) and all(map(same, sent, restored, repeat(codecs)))
    if isinstance(sent, BaseModel) and sent.__pydantic_private__ != restored.__pydantic_private__:
        return False
    if (fields := fields_of(sent)) is not None:
        others = fields_of(restored) or {}
        return fields.keys() == others.keys() and all(
            same(fields[n], others[n], codecs) for n in fields
        )
    return bool(sent == restored)
