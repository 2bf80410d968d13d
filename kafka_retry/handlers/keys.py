"""The one way from a value to a task's key, for calls, workers, `send` and `cancel` alike."""

from collections.abc import Mapping, Set
from datetime import UTC, datetime
from enum import Enum
from typing import Any

from kafka_retry.core.event import MASK
from kafka_retry.core.jsontext import loads
from kafka_retry.core.keys import digest, stored_key
from kafka_retry.handlers.options import follow
from kafka_retry.handlers.secrets import SECRET_TYPES
from kafka_retry.handlers.values import fields_of


def key_text(value: Any, secrets: Set[str] = frozenset()) -> str:
    """Equal values give the same key. It is a digest if it holds a secret, or is in `secrets`."""
    if value is None:
        return ""
    revealed: list[object] = []
    text = str(value if type(value) in (str, int) else _plain(value, revealed))
    return digest(text) if revealed or text in secrets else stored_key(text)


def _plain(value: Any, revealed: list[object]) -> Any:
    """Without what differs between a caller's value and the one that JSON brings back."""
    if isinstance(value, SECRET_TYPES):
        revealed.append(value)
        return _plain(value.get_secret_value(), revealed)
    if isinstance(value, Enum):
        return _plain(value.value, revealed)
    if isinstance(value, datetime) and value.tzinfo:
        return datetime.isoformat(value.astimezone(UTC), " ")
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, list | tuple):
        return tuple(_plain(item, revealed) for item in value)
    if isinstance(value, Set):
        return sorted((_plain(item, revealed) for item in value), key=repr)
    if (fields := value if isinstance(value, Mapping) else fields_of(value)) is not None:
        return _plain(set(map(repr, (_plain(item, revealed) for item in fields.items()))), revealed)
    return value


def text_at(path: list[str], arguments: str) -> str:
    """Without the handler's hints, for a lane and for commands. It runs none of the user's code."""
    try:
        value = follow(loads(arguments), path)
    except ValueError, LookupError, AttributeError, ArithmeticError, RecursionError:
        return ""
    return "" if value == MASK else key_text(value)
