"""An error as text. Formatting a traceback is slow, so its frames are cached by code location."""

import linecache
import os
import socket
from collections.abc import Callable, Iterator
from traceback import walk_tb

from kafka_retry.core.event import (
    LED_TO,
    MAX_MESSAGE_LENGTH,
    MAX_NAME_LENGTH,
    MAX_TRACEBACK_LENGTH,
    TRACEBACK_START,
    clip,
)
from kafka_retry.forks import PerProcess

_MAX_RELATED = 5
_MOST_REMEMBERED = 512
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_OUR_FRAMES = tuple(os.path.join(_PACKAGE, part) for part in ("calling", "handlers", "worker"))

_formatted: dict[tuple[object, ...], tuple[str, str, object]] = {}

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
            text = f"{_describe_one(cause, hide)[2]}{LED_TO}{text}"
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
    # By identity, since hashing a code object reads all of it.
    key: list[object] = [type(error)]
    link = error.__traceback__
    while link:
        key += id(link.tb_frame.f_code), link.tb_lasti
        link = link.tb_next
    if not (known := _formatted.get(place := tuple(key))):
        if len(_formatted) >= _MOST_REMEMBERED:
            _formatted.clear()
        known = _formatted[place] = _format(error)
    name, frames, _ = known
    try:
        message = clip(hide(str(error)), MAX_MESSAGE_LENGTH)
    except Exception:
        message = "(the error cannot be printed)"
    return name, message, f"{frames}{name}: {message}\n"


def _format(error: BaseException) -> tuple[str, str, object]:
    """Its type and its frames; and their code, which must live for as long as its id is a key."""
    kind, places = type(error), [(f.f_code, line) for f, line in walk_tb(error.__traceback__)]
    module = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
    frames = "".join(
        f'  File "{code.co_filename}", line {line}, in {code.co_name}\n'
        f"    {linecache.getline(code.co_filename, line or 0).strip()}\n"
        for code, line in places
        if not code.co_filename.startswith(_OUR_FRAMES)
    )
    return (
        clip(module + kind.__qualname__, MAX_NAME_LENGTH),
        TRACEBACK_START + clip(frames[-MAX_TRACEBACK_LENGTH:], MAX_TRACEBACK_LENGTH),
        places,
    )
