"""An error as text. Formatting a traceback is slow, so its frames are cached by code location."""

import linecache
import os
import socket
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType

from kafka_retry.core.event import MAX_MESSAGE_LENGTH, MAX_NAME_LENGTH, MAX_TRACEBACK_LENGTH, clip
from kafka_retry.forks import PerProcess

_MAX_RELATED = 5
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_OUR_FRAMES = tuple(os.path.join(_PACKAGE, part) for part in ("calling", "handlers", "worker"))


host = PerProcess(lambda: f"{socket.gethostname()}:{os.getpid()}").get


class FailedResult(Exception):
    """Stands for a returned value that `retry_if` calls a failure. Users never see it raised."""

    def __init__(self, result: object, retryable: bool) -> None:
        self.result, self.retryable = result, retryable

    def __str__(self) -> str:
        return f"the handler returned {self.result!r}"


FailedResult.__module__ = "kafka_retry"


def describe(error: BaseException, hide: Callable[[str], str] = str) -> tuple[str, str, str]:
    """The error's type, its message, and a traceback that includes what led to it.

    `hide` takes secrets out of messages, before they are clipped.
    """
    name, message, text = _describe_one(error, hide)
    if error.__context__ or error.__cause__ or isinstance(error, BaseExceptionGroup):
        for cause, _ in zip(_shown_causes(error), range(_MAX_RELATED), strict=False):
            text = f"{_describe_one(cause, hide)[2]}\nThat led to:\n\n{text}"
    return name, message, text[-MAX_TRACEBACK_LENGTH:]


def led_to(cause: BaseException, error: BaseException) -> bool:
    """Whether `error` is `cause`, or was raised from it or while handling it."""
    pending, seen = [error], set()
    while pending:
        if (error := pending.pop()) is cause:
            return True
        if isinstance(error, FailedResult) and isinstance(cause, FailedResult):
            return error.result is cause.result
        if id(error) not in seen:
            seen.add(id(error))
            pending += [e for e in (error.__cause__, error.__context__) if e is not None]
            if isinstance(error, BaseExceptionGroup):
                pending += error.exceptions
    return False


def _shown_causes(error: BaseException) -> Iterator[BaseException]:
    while True:
        if isinstance(error, BaseExceptionGroup):
            yield from error.exceptions
        cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        if cause is None:
            return
        yield (error := cause)


def _describe_one(error: BaseException, hide: Callable[[str], str]) -> tuple[str, str, str]:
    places, link = [], error.__traceback__
    while link:
        places.append((link.tb_frame.f_code, link.tb_lineno))
        link = link.tb_next
    name, frames = _format(type(error), tuple(places))  # type: ignore[arg-type]
    try:
        message = clip(hide(str(error)), MAX_MESSAGE_LENGTH)
    except Exception:
        message = "(the error cannot be printed)"
    return name, message, f"{frames}{name}: {message}\n"


@lru_cache(maxsize=512)
def _format(kind: type, places: tuple[tuple[CodeType, int], ...]) -> tuple[str, str]:
    module = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
    frames = "".join(
        f'  File "{code.co_filename}", line {line}, in {code.co_name}\n'
        f"    {linecache.getline(code.co_filename, line or 0).strip()}\n"
        for code, line in places
        if not code.co_filename.startswith(_OUR_FRAMES)
    )
    return (
        clip(module + kind.__qualname__, MAX_NAME_LENGTH),
        "Traceback (most recent call last):\n"
        + clip(frames[-MAX_TRACEBACK_LENGTH:], MAX_TRACEBACK_LENGTH),
    )
