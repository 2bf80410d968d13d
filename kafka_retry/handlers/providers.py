"""Dependencies that are made for each attempt, instead of being stored with the task."""

import inspect
from collections.abc import Callable
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from kafka_retry.core.attempt import Attempt, current_attempt
from kafka_retry.core.errors import ConfigError
from kafka_retry.handlers.callables import layers
from kafka_retry.handlers.signature import TO_BE_PROVIDED, Signature


def Provided() -> Any:
    """The default of a parameter that `app.provide` supplies, by its type hint."""
    return TO_BE_PROVIDED


def as_context(function: Callable[..., Any]) -> Callable[..., Any]:
    """A generator is taken as a context manager, even without the decorator that says so."""
    if inspect.isasyncgenfunction(function):
        return asynccontextmanager(function)
    return contextmanager(function) if inspect.isgeneratorfunction(function) else function


class Provider(NamedTuple):
    make: Callable[[], Any]
    owned: bool  # whether what it makes is the attempt's own, to enter and to close

    @property
    def is_async(self) -> bool:
        make = inspect.unwrap(self.make)
        return inspect.iscoroutinefunction(make) or inspect.isasyncgenfunction(make)


class Providers(dict[Any, Provider]):
    def __init__(self) -> None:
        super().__init__({Attempt: Provider(current_attempt, owned=False)})

    def find(self, signature: Signature, name: str) -> Provider:
        if name == "self":
            function = layers(signature.function)[-1]
            wanted = function.__qualname__.rpartition(".")[0]
            # The class did not exist when its method was declared, so it goes by name.
            owner = function.__module__, wanted
            found = (
                provider
                for kind, provider in self.items()
                if owner in ((c.__module__, c.__qualname__) for c in getattr(kind, "__mro__", ()))
            )
            provider = next(found, None)
        else:
            hint = signature.hint(name)
            kind = get_args(hint)[0] if get_origin(hint) is Annotated else hint
            wanted, provider = getattr(kind, "__name__", repr(kind)), self.get(kind)
        if provider is None:
            raise ConfigError(f"nothing provides {name!r}: call app.provide({wanted}, ...)")
        return provider
