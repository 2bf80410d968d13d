"""Arguments as JSON for a handler whose signature only the worker may know."""

from collections.abc import Mapping, Sequence, Set, ValuesView
from datetime import datetime
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from kafka_retry.handlers import exact
from kafka_retry.handlers.arguments import Unstorable, refuse_if_marked, within_limit
from kafka_retry.handlers.schema import Codecs
from kafka_retry.handlers.secrets import SECRET_TYPES, Stored
from kafka_retry.handlers.values import fields_of, snapshot, type_name


def dump_untyped(values: Mapping[str, Any], codecs: Codecs) -> Stored:
    secret = set()

    def plain(name: str, value: Any) -> Any:
        if type(value) in codecs:
            return codecs[type(value)].encode(value)
        if isinstance(value, SECRET_TYPES):
            secret.add(name)
            return plain(name, value.get_secret_value())
        if isinstance(value, BaseModel):
            return plain(name, value.model_dump(by_alias=True, round_trip=True))
        if (fields := value if isinstance(value, Mapping) else fields_of(value)) is not None:
            return {key: plain(name, fields[key]) for key in fields}
        if isinstance(value, datetime):  # pydantic would drop the seconds of an offset
            return datetime.isoformat(value).replace("+00:00", "Z")
        if isinstance(value, str | bytes | bytearray | Enum) or exact.is_text_like(value):
            return str(value) if exact.is_text_like(value) else value
        if hasattr(value, "tolist"):
            return plain(name, value.tolist())
        if isinstance(value, Sequence | Set | ValuesView):
            return [plain(name, item) for item in value]
        return value

    members = []
    for name, value in values.items():
        refuse_if_marked(name, copied := snapshot(value, codecs, set()))
        try:
            member = {name: plain(name, copied)}
            members.append(to_json(member, bytes_mode="base64", inf_nan_mode="strings")[1:-1])
        except Exception as error:
            why = type(error).__name__ if name in secret else str(error).partition("\n")[0]
            raise Unstorable(
                f"the parameter {name!r} cannot be stored: its value is of type "
                f"{type_name(type(value))}; {why}"
            ) from None
    stored = Stored(f"{{{b','.join(members).decode()}}}")
    return within_limit(stored.sealed(secret) if secret else stored)
