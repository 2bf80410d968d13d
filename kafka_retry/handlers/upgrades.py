"""A handler's `upgrade` function, which converts the arguments that older code stored."""

from collections.abc import Callable
from dataclasses import asdict, is_dataclass
from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from kafka_retry.core.holds import UNFIT_ARGUMENTS
from kafka_retry.core.jsontext import dumps, loads
from kafka_retry.handlers.arguments import Unfit
from kafka_retry.handlers.secrets import SECRET_TYPES, Stored


def upgraded(stored: Stored, upgrade: Callable[[dict[str, Any]], dict[str, Any]]) -> Stored:
    """With its secrets in the open, so it is for an attempt and is never stored."""
    try:
        before, after = loads(stored.whole()), upgrade(loads(stored.whole()))
        if not isinstance(after, dict):
            raise Unfit(f"{UNFIT_ARGUMENTS}, and `upgrade` returned a {type(after).__name__}")
        text, notes = dumps(_as_json(after)), loads(stored.types or "{}")
        notes = {n: note for n, note in notes.items() if n in after and after[n] == before.get(n)}
    except Unfit:
        raise
    except Exception as error:  # whose text may quote a secret
        raise Unfit(f"{UNFIT_ARGUMENTS}, and `upgrade` raised {type(error).__name__}") from None
    return Stored(text, "", dumps(notes) if notes else "")


def _as_json(value: Any) -> Any:
    """A model is taken apart here, since pydantic would write its secrets as asterisks."""
    if isinstance(value, SECRET_TYPES):
        return _as_json(value.get_secret_value())
    if isinstance(value, BaseModel):
        return _as_json(value.model_dump(by_alias=True))
    if is_dataclass(value) and not isinstance(value, type):
        return _as_json(asdict(value))
    if isinstance(value, dict):
        return {name: _as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(_as_json, value))
    return value if isinstance(value, Decimal) else to_jsonable_python(value)
