"""Type hints as a JSON reader and writer: pydantic's, taught users' own types and secrets."""

from collections import abc
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, NewType, NotRequired, get_args, get_origin

from pydantic import ConfigDict, PydanticUserError, TypeAdapter
from pydantic_core import CoreConfig, SchemaSerializer, SchemaValidator, core_schema
from typing_extensions import TypedDict

from kafka_retry.handlers.secrets import SECRET_TYPES, mask_or_reveal, mask_or_write

JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="strings")

_NEVER_STORABLE = (abc.Callable, abc.Iterable, abc.Iterator, abc.Generator, type)
_CLASS_NODES = "is-instance", "dataclass", "model", "enum"
_NOT_SCHEMAS = "default", "expected", "members", "metadata", "config"


class Codec(NamedTuple):
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


Codecs = Mapping[type, Codec]


class UnstorableHint(Exception):
    pass


class Schema:
    """For a JSON object that has these keys."""

    def __init__(self, hints: Mapping[str, Any], required: Collection[str], codecs: Codecs) -> None:
        if not all(map(_could_be_stored, hints.values())):
            raise UnstorableHint
        self._codecs = codecs
        self._secrets = 0
        self.writes_secrets_itself = False  # through a serializer that knows nothing of masks
        fields = {n: hint if n in required else NotRequired[hint] for n, hint in hints.items()}
        try:
            record: Any = TypedDict("Stored", fields, closed=True)  # type: ignore[misc]
            # Pydantic passes a config all the way in only if the outermost type is no record.
            Outer = NewType("Outer", record)  # type: ignore[valid-newtype]
            adapter = TypeAdapter(Outer, config=JSON | {"arbitrary_types_allowed": True})
            adapter.rebuild(raise_errors=True)
        except (PydanticUserError, TypeError) as error:
            raise UnstorableHint from error
        schema = self._teach(adapter.core_schema)
        self.has_secrets = self._secrets > 0
        config: CoreConfig = JSON  # type: ignore[assignment]
        # Without the flag, models would keep their own readers and writers.
        self.read = SchemaValidator(schema, config, _use_prebuilt=False).validate_json
        self.write = SchemaSerializer(schema, config, _use_prebuilt=False).to_json

    def _teach(self, node: Any, from_json: bool = True) -> Any:
        if type(node) in (list, tuple):
            return type(node)(self._teach(item, from_json) for item in node)
        if not isinstance(node, dict):
            return node
        if not isinstance(kind := node.get("type"), str):  # fields, by name
            return {name: self._teach(item, from_json) for name, item in node.items()}
        if kind in _CLASS_NODES and node["cls"] in self._codecs:
            return _coded(node["cls"], self._codecs[node["cls"]], node.get("ref"))
        if kind == "is-instance" and from_json:
            raise UnstorableHint
        function = node.get("function")
        if getattr(function, "__name__", "") in ("_serialize_secret", "_serialize_secret_field"):
            self._secrets += 1
            return node | {"function": mask_or_reveal, "when_used": "unless-none"}
        before = self._secrets
        is_secret = (
            kind == "is-instance"
            and isinstance(node["cls"], type)
            and issubclass(node["cls"], SECRET_TYPES)
        )
        self._secrets += function is mask_or_write or is_secret
        python_only = "python_schema", "strict_schema", "serialization"
        taught = {
            key: item
            if key in _NOT_SCHEMAS
            else self._teach(item, from_json and key not in python_only)
            for key, item in node.items()
        }
        writer = taught.get("serialization", {}).get("function")
        if self._secrets > before and writer not in (None, mask_or_reveal, mask_or_write):
            self.writes_secrets_itself = True
        return taught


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
