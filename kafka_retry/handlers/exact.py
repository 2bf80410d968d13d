"""Values that their hint would not bring back: JSON, with a note of each part's type beside it.

`str | UUID` reads any text as a `str`, and `dict[str, Any]` reads a `Decimal` as one. A note is
`[kind, detail, the notes of the parts]`, or `None` for plain JSON. A note never makes the worker
import a user's module, or call any class that is not listed here or named by the handler's hints.
"""

import base64
import collections
import dataclasses
import inspect
import ipaddress
import math
import pathlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from copy import copy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from importlib import import_module
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from kafka_retry.core import jsontext
from kafka_retry.handlers.schema import Codecs, Schema
from kafka_retry.handlers.values import fields_of, round_trip, type_name

Note = list[Any] | None

_ALL_PARTS = "*"


class NoExactForm(Exception):
    """The message names the type."""


class UnknownClass(LookupError):
    """The hints no longer name the class that a note does."""


def _base64(value: Any) -> str:
    return base64.urlsafe_b64encode(value).decode()


# Each with its writer and reader. A subclass comes back as the first of these that it is.
_LEAVES: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    bytes: (_base64, base64.urlsafe_b64decode),
    bytearray: (_base64, lambda text: bytearray(base64.urlsafe_b64decode(text))),
    memoryview: (_base64, base64.urlsafe_b64decode),
    date: (date.isoformat, date.fromisoformat),
    time: (time.isoformat, time.fromisoformat),
    timedelta: (lambda d: [d.days, d.seconds, d.microseconds], lambda parts: timedelta(*parts)),
    range: (lambda r: [r.start, r.stop, r.step], lambda parts: range(*parts)),
    pathlib.Path: (str, pathlib.Path),
    ZoneInfo: (str, ZoneInfo),
}
_LEAVES |= {
    kind: (str, kind)
    for kind in (
        *(float, complex, Decimal, Fraction, UUID, pathlib.PurePosixPath, pathlib.PureWindowsPath),
        *(ipaddress.IPv4Interface, ipaddress.IPv4Address, ipaddress.IPv4Network),
        *(ipaddress.IPv6Interface, ipaddress.IPv6Address, ipaddress.IPv6Network),
    )
}
_LEAF_READERS = {kind.__name__: read for kind, (_, read) in _LEAVES.items()}
_SECRETS: dict[str, Any] = {kind.__name__: kind for kind in (SecretStr, SecretBytes, Secret)}
_SCALARS: dict[str, Any] = {"str": str, "int": int, "float": float}
_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_FACTORIES = {kind.__name__: kind for kind in (int, float, str, list, set, dict, Decimal)}
# Mappings that behave unlike a dict, and can be made from one.
_MAPPINGS = {
    "builtins:frozendict",
    *(f"collections:{name}" for name in ("OrderedDict", "Counter", "ChainMap", "UserDict")),
    "requests.structures:CaseInsensitiveDict",
    "django.utils.datastructures:CaseInsensitiveMapping",
    "httpx:Headers",
}
_TEXT_LIKE = {"django.utils.functional:Promise", "collections:UserString"}


class Classes:
    """Those that a handler's hints name, and the subclasses of its records."""

    def __init__(self, named: Iterable[type], codecs: Codecs) -> None:
        self.named, self.codecs = {*named, *codecs}, codecs
        self._schemas: dict[type, Schema] = {}

    def name_of(self, kind: type) -> str | None:
        """Without the module for one that a hint names, so that it can be moved."""
        for name in kind.__name__, _full_name(kind):
            with suppress(LookupError):
                if self.find(name) is kind:
                    return name
        return None

    def find(self, name: str) -> Any:
        if ":" not in name:
            if len(found := [kind for kind in self.named if kind.__name__ == name]) != 1:
                raise UnknownClass(f"no hint names the class {name}")
            return found[0]
        for kind in *self.named, *self._subclasses():
            if _full_name(kind) == name:
                return kind
        raise LookupError(f"the class {name} is not loaded")

    def schema(self, kind: type) -> Schema:
        if kind not in self._schemas:
            self._schemas[kind] = Schema.of_object({"it": kind}, ["it"], self.codecs)
        return self._schemas[kind]

    def _subclasses(self) -> Iterator[type]:
        pending = [k for k in self.named if issubclass(k, BaseModel) or dataclasses.is_dataclass(k)]
        while pending:
            yield (kind := pending.pop())
            pending += kind.__subclasses__()


class Writer:
    """For one argument."""

    def __init__(self, classes: Classes, hinted: bool, secret: bool) -> None:
        """Without a hint, nothing says that a plain list or dict may stand in for a look-alike."""
        self._classes, self._hinted, self._hides_keys = classes, hinted, secret
        self.has_secrets = secret

    def write(self, value: Any) -> tuple[Any, Note]:
        kind = type(value)
        if kind in (type(None), bool, int, str) or (kind is float and math.isfinite(value)):
            return value, None
        if value.__class__ is not kind and type(real := copy(value)) is not kind:  # a lazy proxy
            return self.write(real)
        for form in self._coded, self._scalar, self._record, self._collection, self._by_hint:
            if written := form(value):
                return written
        raise NoExactForm(type_name(kind))

    def _coded(self, value: Any) -> tuple[Any, Note] | None:
        return self._by_hint(value) if type(value) in self._classes.codecs else None

    def _by_hint(self, value: Any) -> tuple[Any, Note] | None:
        """As a parameter of exactly its class would be stored."""
        if name := self._classes.name_of(type(value)):
            with suppress(Exception):
                schema = self._classes.schema(type(value))
                if text := round_trip(schema, {"it": value}, self._classes.codecs):
                    self.has_secrets |= schema.has_secrets
                    return jsontext.loads(text)["it"], ["hint", name, {}]
        return None

    def _scalar(self, value: Any) -> tuple[Any, Note] | None:
        kind = type(value)
        name = self._classes.name_of(kind) or _full_name(kind)
        if isinstance(value, Enum):
            return self._around(value.value, "enum", [name, isinstance(value, str | int | float)])
        if kind.__module__ == "numpy" and hasattr(value, "dtype"):
            return self._around(value.tolist(), "numpy", value.dtype.str)
        if isinstance(value, datetime):
            zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", "")
            return datetime.isoformat(value), ["datetime", zone, {}]
        for base_name, base in _SCALARS.items():
            if isinstance(value, base) and kind is not base:
                bare = str.__str__(value) if base is str else base(value)
                return self._around(bare, base_name, "" if getattr(value, "__dict__", 0) else name)
        for base, (write, _) in _LEAVES.items():
            if isinstance(value, base):
                return write(value), [base.__name__, "", {}]
        for base_name, base in _SECRETS.items():
            if isinstance(value, base):
                self.has_secrets = self._hides_keys = True
                return self._around(value.get_secret_value(), base_name, "")
        return self.write(str(value)) if is_text_like(value) else None

    def _record(self, value: Any) -> tuple[Any, Note] | None:
        kind = type(value)
        is_named_tuple = isinstance(value, tuple) and hasattr(value, "_asdict")
        fields = value._asdict() if is_named_tuple else fields_of(value)
        if fields is None or not (name := self._classes.name_of(kind)):
            return None
        if written := self._by_hint(value):
            return written
        unset: list[str] = []
        if isinstance(value, BaseModel):
            unset = sorted(kind.model_fields.keys() - value.model_fields_set)
            aliases = {name: field.alias for name, field in kind.model_fields.items()}
            fields = {aliases.get(name) or name: item for name, item in fields.items()}
            if value.__pydantic_private__ != kind.model_construct(**fields).__pydantic_private__:
                raise NoExactForm(f"{type_name(kind)} with private attributes")
        stored, notes = self._by_name(fields)
        return stored, ["record", [name, unset], notes]

    def _collection(self, value: Any) -> tuple[Any, Note] | None:
        kind = type(value)
        if isinstance(value, Mapping):
            return self._mapping(value)
        if kind is collections.deque:
            return self._in_order(value, "deque", value.maxlen)
        if kind not in _SEQUENCES.values():
            if not self._hinted:
                return None
            if hasattr(value, "tolist"):  # an array of some library
                return self.write(value.tolist())
            if not isinstance(value, Sequence | Set | ValuesView):
                return None
            kind = tuple if isinstance(value, tuple) else set if isinstance(value, Set) else list
        items = sorted(value, key=repr) if kind in (set, frozenset) else value
        return self._in_order(items, kind.__name__, "")

    def _mapping(self, value: Mapping[Any, Any]) -> tuple[Any, Note] | None:
        kind = type(value)
        name = next((n for n in map(_full_name, kind.__mro__) if n in _MAPPINGS), "")
        if isinstance(value, collections.defaultdict):
            name = getattr(value.default_factory, "__name__", "")
            name = name if _FACTORIES.get(name) is value.default_factory else ""
        is_exact = kind is dict or name == _full_name(kind) or name in _FACTORIES
        if not (is_exact or self._hinted):
            return None
        items = {key: value[key] for key in value}
        if self._hides_keys or not all(type(key) is str for key in items):
            return self._in_order(map(list, items.items()), "pairs", name)
        stored, notes = self._by_name(items)
        return stored, ["dict", name, notes] if name or notes else None

    def _by_name(self, items: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Note]]:
        written = {name: self.write(item) for name, item in items.items()}
        notes: dict[str, Note] = {name: note for name, (_, note) in written.items() if note}
        return {name: stored for name, (stored, _) in written.items()}, notes

    def _in_order(self, items: Iterable[Any], kind: str, detail: object) -> tuple[Any, Note]:
        stored, notes = self._by_name({str(index): item for index, item in enumerate(items)})
        if len(notes) == len(stored) > 1 and all(note == notes["0"] for note in notes.values()):
            notes = {_ALL_PARTS: notes["0"]}
        is_plain = kind == "list" and not notes
        return list(stored.values()), None if is_plain else [kind, detail, notes]

    def _around(self, inner: Any, kind: str, detail: object) -> tuple[Any, Note]:
        stored, note = self.write(inner)
        return stored, [kind, detail, note]


def is_text_like(value: Any) -> bool:
    """Such as Django's lazy translations."""
    return not _TEXT_LIKE.isdisjoint(map(_full_name, type(value).__mro__)) and str(value) == value


def read(stored: Any, note: Note, classes: Classes) -> Any:
    """The value that `Writer.write` was given, from its JSON as `jsontext.loads` has it."""
    if note is None or stored is None:
        return _parts(stored, {}, classes)
    kind, detail, notes = note
    if kind == "hint":
        return classes.schema(classes.find(detail)).read(jsontext.dumps({"it": stored}))["it"]
    if kind == "datetime":
        return _in_zone(datetime.fromisoformat(stored), detail)
    if kind in _LEAF_READERS and isinstance(notes, dict):
        return _LEAF_READERS[kind](stored)
    if not isinstance(notes, dict):
        return _wrapped(read(stored, notes, classes), kind, detail, classes)
    parts = _parts(stored, notes, classes)
    if kind == "record":
        return _made(classes.find(detail[0]), parts, detail[1])
    if kind == "deque":
        return collections.deque(parts, detail)
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](parts)
    if detail in _FACTORIES:
        return collections.defaultdict(_FACTORIES[detail], parts)
    mapping = _loaded(detail) if detail in _MAPPINGS else None
    return (mapping or dict)(dict(parts))


def _parts(stored: Any, notes: dict[str, Note], classes: Classes) -> Any:
    if isinstance(stored, dict):
        return {name: read(item, notes.get(name), classes) for name, item in stored.items()}
    if isinstance(stored, list):
        common = notes.get(_ALL_PARTS)
        return [read(item, notes.get(str(n), common), classes) for n, item in enumerate(stored)]
    return float(stored) if isinstance(stored, Decimal) else stored


def _wrapped(inner: Any, kind: str, detail: Any, classes: Classes) -> Any:
    """A text or a number stays plain if this process does not have its class."""
    if kind in _SECRETS:
        return _SECRETS[kind](inner)
    if kind == "numpy":
        with suppress(ImportError):
            return import_module("numpy").array(inner, detail)[()]
        return inner
    name, may_stay_plain = detail if kind == "enum" else (detail, True)
    base, found = _SCALARS.get(kind, Enum), _loaded(name)
    with suppress(LookupError):
        found = classes.find(name)
    make: Any = found if base is Enum else partial(base.__new__, found)
    if inspect.isclass(found) and issubclass(found, base):
        with suppress(TypeError):
            return make(inner)
    if not may_stay_plain:
        raise LookupError(f"the enum {name} is not loaded")
    return inner


def _made(kind: Any, fields: dict[str, Any], unset: list[str]) -> Any:
    if issubclass(kind, BaseModel):
        model = kind.model_construct(**fields)
        if missing := kind.model_fields.keys() - vars(model).keys():
            raise ValueError(f"{kind.__name__} needs the field {min(missing)}")
        model.model_fields_set.difference_update(unset)
        return model
    declared = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    later = {f.name: fields.pop(f.name) for f in declared if not f.init and f.name in fields}
    record = kind(**fields)
    for name, item in later.items():
        object.__setattr__(record, name, item)
    return record


def _in_zone(moment: datetime, name: str) -> datetime:
    """The same wall time, even one that a clock change skips or repeats."""
    if name and moment.tzinfo:
        with suppress(LookupError, ValueError):  # a zone that this host lacks
            for fold in 0, 1:
                zoned = moment.replace(tzinfo=ZoneInfo(name), fold=fold)
                if zoned.utcoffset() == moment.utcoffset():
                    return zoned
    return moment


def _full_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _loaded(name: str) -> Any:
    """The class, if its module has been imported. No attribute's code is run to find it."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = inspect.getattr_static(found, part, None)
    return found
