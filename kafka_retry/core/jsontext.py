"""JSON in which a number keeps every digit: one with a fraction is read as a `Decimal`."""

from decimal import Decimal
from typing import Any

import simplejson


def loads(text: str | bytes) -> Any:
    """`NaN` and `Infinity` become text, which is how arguments store them."""
    return simplejson.loads(text, parse_float=Decimal, parse_constant=str, allow_nan=True)


def dumps(value: Any, indent: int | None = None) -> str:
    separators = (",", ": " if indent else ":")
    text = simplejson.dumps(value, ensure_ascii=False, separators=separators, indent=indent)
    return text.encode(errors="backslashreplace").decode()  # a lone surrogate stays escaped
