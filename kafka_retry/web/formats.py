"""Times, numbers and arguments as the pages show them."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from kafka_retry.core import jsontext


def roughly(seconds: float) -> str:
    for size, unit in (86400, "d"), (3600, "h"), (60, "min"), (1, "s"):
        if seconds >= size:
            return f"{seconds / size:.{int(seconds < 10 * size)}f}".removesuffix(".0") + f" {unit}"
    return f"{seconds * 1000:.0f} ms"


def _as_datetime(moment: datetime | float) -> datetime:
    return moment if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)


def _utc(moment: datetime | float, shape: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return _as_datetime(moment).strftime(shape)


def _relative(moment: datetime | float) -> str:
    ago = time.time() - _as_datetime(moment).timestamp()
    if abs(ago) < 1:
        return "now"
    return f"{roughly(round(ago))} ago" if ago > 0 else f"in {roughly(round(-ago))}"


def _pretty(arguments: str | None) -> str:
    with suppress(ValueError, RecursionError):
        return jsontext.dumps(jsontext.loads(arguments or ""), indent=2)
    return arguments or ""


TEMPLATE_FILTERS: dict[str, Callable[..., Any]] = {
    "number": "{:,}".format,
    "roughly": roughly,
    "relative": _relative,
    "iso": lambda moment: _as_datetime(moment).isoformat(),
    "utc": _utc,
    "pretty": _pretty,
    "slug": lambda text: sha256(text.encode(errors="replace")).hexdigest()[:12],  # for an id
}
