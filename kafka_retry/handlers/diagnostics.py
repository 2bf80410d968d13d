"""An error as text. Formatting a traceback is slow, so its frames are cached by code location."""

import linecache
import os
import socket
from collections.abc import Iterator
from itertools import islice
from traceback import walk_tb

from kafka_retry.core.event import (
    LED_TO,
    MASK,
    MAX_MESSAGE_LENGTH,
    MAX_NAME_LENGTH,
    MAX_TRACEBACK_LENGTH,
    TRACEBACK_START,
    clip,
)
from kafka_retry.forks import PerProcess

_SECRET = "_kafka_retry_secret"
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


def mark_as_secret(error: BaseException) -> None:
    vars(error)[_SECRET] = True  # through the instance's dict, since some classes are frozen


def describe(error: BaseException, is_secret: bool = False) -> tuple[str, str, str, str]:
    """The error's type, its message, a traceback that includes what led to it, and what is hidden.

    An error can quote a secret in more ways than can be hunted for. So where there may be one,
    every message is a mask, and their text is the last part.
    """
    errors = [error]
    if error.__context__ or error.__cause__ or isinstance(error, BaseExceptionGroup):
        errors += islice(_shown_causes(error), _MAX_RELATED)
    parts, hidden = list(map(_describe_one, errors)), ""
    if is_secret or any(_SECRET in vars(each) for each in errors):
        causes = (f"\nFrom {name}: {message}" for name, message, _ in parts[1:])
        hidden = f"{parts[0][1]}{''.join(causes)}"[:MAX_TRACEBACK_LENGTH]
        parts = [(name, MASK if message else "", frames) for name, message, frames in parts]
    text = LED_TO.join([f"{frames}{name}: {message}\n" for name, message, frames in parts[::-1]])
    return *parts[0][:2], text[-MAX_TRACEBACK_LENGTH:], hidden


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


def _describe_one(error: BaseException) -> tuple[str, str, str]:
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
        message = clip(str(error), MAX_MESSAGE_LENGTH)
    except Exception:
        message = "(the error cannot be printed)"
    return name, message, frames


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
