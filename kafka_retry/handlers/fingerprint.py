"""Arguments as text that is the same for equal values, in any process and on any attempt."""

from collections.abc import Mapping, Sequence, Set
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from typing import Any
from uuid import UUID

from kafka_retry.handlers.exact import is_text_like
from kafka_retry.handlers.schema import Codecs
from kafka_retry.handlers.secrets import SECRET_TYPES
from kafka_retry.handlers.values import fields_of

_OWN_TEXT = bool, type(None), date, time, timedelta, UUID, PurePath, complex, Fraction, range


def fingerprint(value: Any, codecs: Codecs) -> str:
    """A retry's arguments have been through JSON, so 5 equals 5.0, and a set has no order."""
    kind = type(value)
    if kind is str or kind is int:
        return repr(value)
    if kind in codecs:
        return fingerprint(codecs[kind].encode(value), codecs)
    if isinstance(value, Enum):
        return fingerprint(value.value, codecs)
    if isinstance(value, SECRET_TYPES):
        return fingerprint(value.get_secret_value(), codecs)
    if isinstance(value, str) or is_text_like(value):
        return repr(str.__str__(str(value)))
    if isinstance(value, bytes | bytearray):
        return value.hex()
    if hasattr(value, "tolist"):
        return fingerprint(value.tolist(), codecs)
    if isinstance(value, datetime):
        return datetime.isoformat(value.astimezone(UTC) if value.tzinfo else value)
    if isinstance(value, _OWN_TEXT):
        return str(value)
    if isinstance(value, int | float | Decimal):
        digits, _, fraction = f"{Decimal(str(value)):f}".partition(".")
        return f"{digits}.{fraction}".rstrip("0").rstrip(".")
    if (fields := value if isinstance(value, Mapping) else fields_of(value)) is not None:
        value = {(fingerprint(key, codecs), fingerprint(fields[key], codecs)) for key in fields}
        return str(sorted(value))
    if isinstance(value, Sequence | Set):
        items = [fingerprint(item, codecs) for item in value]
        return str(sorted(items) if isinstance(value, Set) else items)
    # Such as a row of an ORM. Its address in memory would differ on each attempt.
    identity = getattr(value, "pk", None) or getattr(value, "id", None)
    return kind.__name__ + (str(identity) if isinstance(identity, int | str | UUID) else "")
