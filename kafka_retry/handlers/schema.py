"""Type hints as a JSON reader and writer: pydantic's, taught users' own types and secrets."""

import numbers
import re
from collections import abc
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple, NewType, NotRequired, Self, TypedDict, get_args, get_origin

from pydantic import ConfigDict, PydanticUserError, Secret, SecretStr, TypeAdapter, ValidationError
from pydantic_core import CoreConfig, SchemaSerializer, SchemaValidator, core_schema

from kafka_retry.core import jsontext
from kafka_retry.handlers.hints import classes_in
from kafka_retry.handlers.secrets import SECRET_TYPES, mask_or_reveal, mask_or_write

JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="strings")

_NEVER_STORABLE = (abc.Callable, abc.Iterator, abc.Generator, type)
# Pydantic has no JSON for these hints, but `exact.py` has for the values that fit them.
_ABSTRACT = (abc.Collection, abc.Container, abc.Reversible, abc.Sized)
_SCALARS = (str, numbers.Number, date, time, timedelta)
_CLASS_NODES = "is-instance", "dataclass", "model", "enum"
_NOT_SCHEMAS = "default", "expected", "members", "metadata", "config"
_BARE_FRACTION = re.compile(r"[:,\[]\s*-?[0-9]+[.eE]")


class Codec(NamedTuple):
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


Codecs = Mapping[type, Codec]


class UnstorableHint(Exception):
    pass


class Schema:
    def __init__(self, whole: Callable[[], Any], parts: Collection[Any], codecs: Codecs) -> None:
        """`whole` makes the hint of the whole text, from those `parts`."""
        if not all(map(_could_be_stored, parts)):
            raise UnstorableHint
        self.classes = classes_in(parts)
        self._codecs = codecs
        self._needs_changes = any(k in codecs or issubclass(k, SECRET_TYPES) for k in self.classes)
        self._secrets = 0
        self._has_decimals = False
        self.writes_secrets_itself = False  # through a serializer that knows nothing of masks
        self._changes = 0  # a model ignores changes inside it, unless it is given a stand-in
        try:
            # Pydantic passes a config all the way in only if the outermost type is no record.
            Outer = NewType("Outer", whole())  # type: ignore[misc]
            adapter = TypeAdapter(Outer, config=JSON | {"arbitrary_types_allowed": True})
            adapter.rebuild(raise_errors=True)
        except (PydanticUserError, TypeError) as error:
            raise UnstorableHint from error
        schema = self._teach(adapter.core_schema)
        self.has_secrets = self._secrets > 0
        config: CoreConfig = JSON  # type: ignore[assignment]
        self._read = SchemaValidator(schema, config).validate_json
        self._write = SchemaSerializer(schema, config).to_json

    @classmethod
    def of_object(cls, hints: Mapping[str, Any], required: Collection[str], codecs: Codecs) -> Self:
        """For a JSON object that has these keys."""
        fields = {n: hint if n in required else NotRequired[hint] for n, hint in hints.items()}
        record: Any = TypedDict
        return cls(partial(record, "Stored", fields, closed=True), hints.values(), codecs)

    @classmethod
    def of_value(cls, hint: Any, codecs: Codecs) -> Self:
        return cls(lambda: hint, [hint], codecs)

    @property
    def reader(self) -> Callable[[bytes], Any]:
        """As `read`, for UTF-8, with no step that this schema does not need."""
        return (lambda data: self.read(data.decode())) if self._has_decimals else self._read

    def write(self, values: Mapping[str, Any], **options: Any) -> bytes:
        return self._write(values, by_alias=True, round_trip=True, warnings=False, **options)

    def read(self, text: str) -> Any:
        if self._has_decimals and _BARE_FRACTION.search(text):
            text = self._quote_decimals(text)
        return self._read(text)

    def _quote_decimals(self, text: str) -> str:
        """Pydantic reads a bare number through a float, which would round a `Decimal`.

        To learn which numbers are meant for one, each is first replaced by a numbered list, and
        pydantic says where it wanted a decimal instead.
        """
        tree = jsontext.loads(text)
        places = list(_fractions_in(tree))
        for number, (parent, step, _) in enumerate(places):
            parent[step] = [[number]]
        wanted: dict[str, set[str]] = {}
        with suppress(Exception):  # a user's validator may not expect a list
            try:
                self._read(jsontext.dumps(tree))
            except ValidationError as invalid:
                for error in invalid.errors():
                    wanted.setdefault(str(error["input"]), set()).add(error["type"])
        for number, (parent, step, value) in enumerate(places):
            kinds = wanted.get(str([[number]]), set())
            parent[step] = (
                str(value) if "decimal_type" in kinds and "string_type" not in kinds else value
            )
        return jsontext.dumps(tree)

    def _teach(self, node: Any, from_json: bool = True) -> Any:
        if type(node) in (list, tuple):
            return type(node)(self._teach(item, from_json) for item in node)
        if not isinstance(node, dict):
            return node
        if not isinstance(kind := node.get("type"), str):  # fields, by name
            return {name: self._teach(item, from_json) for name, item in node.items()}
        self._has_decimals |= kind == "decimal"
        self._changes += kind == "definition-ref" and self._needs_changes
        if kind in _CLASS_NODES and node["cls"] in self._codecs:
            self._changes += 1
            return _coded(node["cls"], self._codecs[node["cls"]], node.get("ref"))
        if kind == "is-instance" and from_json:
            if node["cls"] in _ABSTRACT or _is_subclass(node["cls"], _SCALARS):
                return core_schema.any_schema(ref=node.get("ref"))
            raise UnstorableHint
        if (function := node.get("function")) in _PYDANTICS_MASKS:
            self._secrets += 1
            self._changes += 1
            return node | {"function": mask_or_reveal, "when_used": "unless-none"}
        secrets, changes = self._secrets, self._changes
        is_secret = kind == "is-instance" and _is_subclass(node["cls"], SECRET_TYPES)
        self._secrets += function is mask_or_write or is_secret
        python_only = "python_schema", "strict_schema", "serialization"
        taught = {
            key: item
            if key in _NOT_SCHEMAS
            else self._teach(item, from_json and key not in python_only)
            for key, item in node.items()
        }
        writer = taught.get("serialization", {}).get("function")
        if self._secrets > secrets and writer not in (None, mask_or_reveal, mask_or_write):
            self.writes_secrets_itself = True
        if kind == "generator":  # an `Iterable`, which would come back readable only once
            return core_schema.list_schema(taught.get("items_schema"))
        if self._changes > changes and hasattr(node.get("cls"), "__pydantic_validator__"):
            taught["cls"] = _stand_in(node["cls"])
        return taught


def _stand_in(real: Any) -> type:
    """A class that makes and recognises instances of `real`, but has no schema of its own."""

    class StandsIn(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return type(instance) is real

    return StandsIn(real.__name__, (), {"__new__": lambda _: real.__new__(real)})


def _fractions_in(tree: Any) -> Iterator[tuple[Any, Any, Decimal]]:
    """Each with the object or list that holds it, and its place there."""
    if isinstance(tree, dict | list):
        for step, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from [(tree, step, item)] if isinstance(item, Decimal) else _fractions_in(item)


def _coded(kind: type, codec: Codec, ref: str | None) -> core_schema.CoreSchema:
    def encode(value: Any) -> Any:
        if not isinstance(value, kind):  # so that a union tries its next member
            raise TypeError(f"it is not a {kind.__name__}")
        return codec.encode(value)

    def decode(stored: Any) -> Any:
        try:
            return codec.decode(stored)
        except Exception as error:  # pydantic takes only this one as "does not fit"
            raise ValueError(f"{kind.__name__} cannot be decoded: {error!r}") from error

    writer = core_schema.plain_serializer_function_ser_schema(encode)
    return core_schema.no_info_plain_validator_function(decode, ref=ref, serialization=writer)


def _could_be_stored(hint: Any) -> bool:
    """Pydantic accepts these hints, but no JSON brings their values back."""
    return (get_origin(hint) or hint) not in _NEVER_STORABLE and all(
        map(_could_be_stored, get_args(hint))
    )


def _is_subclass(kind: object, bases: tuple[type, ...]) -> bool:
    return isinstance(kind, type) and issubclass(kind, bases)


def _writers_in(node: Any) -> Iterator[Any]:
    if isinstance(node, dict):
        yield from [node["serialization"]["function"]] if "serialization" in node else ()
        for item in node.values():
            yield from _writers_in(item)


# The functions by which pydantic writes its secret types as asterisks.
_PYDANTICS_MASKS = [
    writer
    for kind in (SecretStr, Secret[int])
    for writer in _writers_in(TypeAdapter(kind).core_schema)
]
