"""Copying argument values before a call, and comparing them with what a retry would get."""

import dataclasses
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from copy import copy, deepcopy
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import lru_cache
from itertools import repeat
from operator import length_hint
from typing import Any
from uuid import UUID

from pydantic import BaseModel, RootModel, ValidationError
from pydantic_core import TzInfo

from kafka_retry.core.event import MAX_ARGUMENT_BYTES
from kafka_retry.handlers.schema import Codecs, Schema

MAX_DEPTH = 64

_IMMUTABLE = frozenset(
    {type(None), bool, int, float, str, bytes, Decimal, UUID, datetime, date, time, timedelta}
)
_COLLECTIONS = (list, tuple, set, frozenset)
_A_MODEL, _FEW_MODELS = 2, 100  # its braces, in bytes
_new, _set = object.__new__, object.__setattr__
_FIXED_OFFSETS = type(None), timezone, TzInfo


@dataclasses.dataclass
class Refused:
    """Stands in a snapshot for a value that cannot be stored."""

    why: str


def snapshot(value: Any, codecs: Codecs, met: set[type]) -> Any:
    """A copy that the function cannot change. It never raises, and consumes nothing.

    `met` gains each type in the value that might not be storable.
    """
    try:
        return _Copier(codecs, met).copy(value, MAX_DEPTH)
    except Exception as error:
        met.add(Refused)
        return Refused(str(error))


def all_plain(values: Collection[Any]) -> bool:
    """Whether these need no copy, and can surely be stored."""
    return _IMMUTABLE.issuperset(map(type, values)) and _length(values) <= MAX_ARGUMENT_BYTES


def _length(values: Collection[Any]) -> int:
    return sum(map(length_hint, values))


class _Copier:
    """It counts what it copies, so that a huge or self-repeating value is refused quickly."""

    def __init__(self, codecs: Codecs, met: set[type]) -> None:
        self._codecs, self._met = codecs, met
        self._bytes = 0

    def copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in _IMMUTABLE:
            self._count(length_hint(value))
            return value
        if not depth:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if kind is dict:
            if not _IMMUTABLE.issuperset(map(type, value)):
                self._met.update(map(type, value))
            return value.copy() if self._flat(value.values()) else self._items(value, depth)
        if kind in _COLLECTIONS:
            return kind(value if self._flat(value) else [self.copy(v, depth - 1) for v in value])
        self._met.add(kind)
        if kind in self._codecs:
            return deepcopy(value)
        if _is_plain_model(kind):
            return self._model(value, depth)
        if (fields := fields_of(value)) is not None:
            clone = copy(value)
            if not self._flat(fields.values()):
                for name, item in fields.items():
                    _set_field(clone, name, self.copy(item, depth - 1))
            return clone
        if isinstance(value, Iterator):
            raise ValueError(f"a {kind.__name__} can be read only once")
        return self._look_alike(value, depth)

    def _model(self, value: BaseModel, depth: int) -> BaseModel:
        """As its own `__copy__` would, in a third of the time."""
        fields = value.__dict__.copy()
        self._bytes += _A_MODEL
        # A few models cannot repeat a long text often enough to matter.
        is_few = self._bytes < _FEW_MODELS * _A_MODEL
        values = fields.values()
        if not (_IMMUTABLE.issuperset(map(type, values)) if is_few else self._flat(values)):
            for name, item in fields.items():
                if not (is_few and type(item) in _IMMUTABLE):
                    fields[name] = self.copy(item, depth - 1)
        _set(clone := _new(type(value)), "__dict__", fields)
        _set(clone, "__pydantic_fields_set__", value.__pydantic_fields_set__.copy())
        _set(clone, "__pydantic_extra__", None)
        _set(clone, "__pydantic_private__", None)
        return clone

    def _look_alike(self, value: Any, depth: int) -> Any:
        """Another library's collection keeps its class if it can, for a local retry."""
        if isinstance(value, str | bytes | range):
            return value
        if isinstance(value, bytearray | memoryview):
            self._count(len(value))
            return bytearray(value)
        if hasattr(value, "tolist"):  # an array or a number of some library
            self._count(2 * (size if type(size := getattr(value, "size", 0)) is int else 0))
            return deepcopy(value)
        if not isinstance(value, Mapping | Sequence | Set | ValuesView):
            return value
        self._count(2 * len(value))
        plain: Any
        if isinstance(value, Mapping):
            plain = self._items(value, depth)
        else:
            plain = [self.copy(item, depth - 1) for item in value]
        with suppress(Exception):
            return deepcopy(value)
        return set(plain) if isinstance(value, Set) else plain

    def _items(self, mapping: Mapping[Any, Any], depth: int) -> dict[Any, Any]:
        return {name: self.copy(item, depth - 1) for name, item in mapping.items()}

    def _flat(self, items: Collection[Any]) -> bool:
        self._count(2 * len(items))  # each takes a character and a comma at least
        if flat := _IMMUTABLE.issuperset(map(type, items)):
            self._count(_length(items))
        return flat

    def _count(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MAX_ARGUMENT_BYTES:
            raise ValueError(f"it would take more than {MAX_ARGUMENT_BYTES:,} bytes")


def _holds_only_fields(kind: type) -> bool:
    """Whether it is a model whose instances hold their declared fields and nothing else."""
    return (
        issubclass(kind, BaseModel)
        and not issubclass(kind, RootModel)
        and kind.__copy__ is BaseModel.__copy__
        and kind.model_config.get("extra") != "allow"
        and not kind.__private_attributes__
    )


_is_plain_model: Callable[[type], bool] = lru_cache(maxsize=1024)(_holds_only_fields)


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


def type_name(hint: Any) -> str:
    return hint.__qualname__ if isinstance(hint, type) else str(hint).replace("typing.", "")


def round_trip(schema: Schema, values: Mapping[str, Any], codecs: Codecs) -> str | None:
    """The values as JSON by their hints, if that brings them back the same."""
    # First without a model's unset fields, so that they are still unset in the retry. That
    # fails for a default that is made anew each time.
    for exclude_unset in True, False:
        stored = schema.write(values, exclude_unset=exclude_unset).decode()
        with suppress(ValidationError):
            if _same(values, schema.read(stored), codecs):
                return stored
    return None


def _same(sent: Any, restored: Any, codecs: Codecs) -> bool:
    """Equal, and of the same types throughout: a plain string is not the enum that it equals."""
    kind = type(sent)
    if kind is not type(restored):
        # Type hints may widen a number, as in 5 passed for a float or a Decimal.
        numbers = kind in (int, float) and type(restored) in (int, float, Decimal)
        return numbers and sent == restored
    if kind is datetime and type(sent.tzinfo) not in _FIXED_OFFSETS:
        return False  # it would lose its named zone
    if kind in _IMMUTABLE:
        return bool(sent == restored or (sent != sent and restored != restored))
    if kind in codecs:  # which need not define equality
        return bool(codecs[kind].encode(sent) == codecs[kind].encode(restored))
    if _is_plain_model(kind) and _same_flat(sent.__dict__, restored.__dict__):
        return True
    if isinstance(sent, dict):
        return (
            sent.keys() == restored.keys()
            and set(map(type, sent)) == set(map(type, restored))
            and all(map(_same, sent.values(), map(restored.get, sent), repeat(codecs)))
        )
    if isinstance(sent, list | tuple | deque):
        return len(sent) == len(restored) and all(map(_same, sent, restored, repeat(codecs)))
    if isinstance(sent, BaseModel) and sent.__pydantic_private__ != restored.__pydantic_private__:
        return False
    if (fields := fields_of(sent)) is not None:
        others = fields_of(restored) or {}
        return fields.keys() == others.keys() and all(
            _same(fields[n], others[n], codecs) for n in fields
        )
    return bool(sent == restored)


def _same_flat(sent: dict[str, Any], restored: dict[str, Any]) -> bool:
    """A quick way to see that they are the same. False does not mean that they differ."""
    kinds = list(map(type, sent.values()))
    is_flat = _IMMUTABLE.issuperset(kinds) and datetime not in kinds
    return is_flat and sent == restored and kinds == list(map(type, restored.values()))
