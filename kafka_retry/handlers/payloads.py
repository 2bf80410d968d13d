"""A consumed record's value, as the type that its handler asks for."""

from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, NewType, Union, get_args, get_origin

from kafka_retry.handlers.arguments import why_unfit
from kafka_retry.handlers.records import KafkaRecord
from kafka_retry.handlers.schema import Codecs, Schema

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


Body = NewType("Body", bytes)  # the value as it is, or as JSON if it was written for a registry


class Unreadable(Exception):
    """The record does not fit its handler, and so is a dead letter."""


class PayloadReader:
    def __init__(self, hint: Any, codecs: Codecs, is_encrypted: bool) -> None:
        kinds = _members(hint)
        self._allows_none = not kinds.isdisjoint((NoneType, Any, object))
        kinds.discard(NoneType)
        self.wants_record, self.wants_bytes = kinds == {KafkaRecord}, kinds == {bytes}
        schema = Schema.of_value(hint, codecs)
        self._is_private = schema.has_secrets or is_encrypted
        self._from_json: Callable[[bytes], Any] = bytes if kinds == {Body} else schema.reader
        self._read = self._from_json
        if self.wants_bytes or kinds == {str}:
            self._read = bytes if self.wants_bytes else bytes.decode

    def read(self, value: bytes | None, is_json: bool = False) -> Any:
        """With `is_json`, even text is a JSON string."""
        if value is None:
            if self._allows_none:
                return None
            raise Unreadable("it is a tombstone, and the handler's hint does not allow None")
        try:
            return self._from_json(value) if is_json else self._read(value)
        except Exception as error:  # users' validators can raise anything
            if value.startswith(_BYTE_ORDER_MARK):
                return self.read(value.removeprefix(_BYTE_ORDER_MARK), is_json)
            hint = "; if it is framed for a registry, set schema_registry" * (value[:1] == b"\0")
            raise Unreadable(why_unfit(error, self._is_private) + hint) from None


def _members(hint: Any) -> set[Any]:
    if get_origin(hint) is Annotated:
        return _members(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return set().union(*map(_members, get_args(hint)))
    return {get_origin(hint) or hint}
