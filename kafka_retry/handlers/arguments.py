"""A call's arguments as a JSON object by parameter name, and back again by their type hints."""

import inspect
from collections import abc
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, NewType, NotRequired, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import MAX_ARGUMENT_BYTES
from kafka_retry.handlers.values import Refused, all_immutable, same, snapshot

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="strings")
_NEVER_STORABLE = (abc.Callable, abc.Iterable, abc.Iterator, abc.Generator, type)
_UNTYPED: TypeAdapter[dict[str, Any]] = TypeAdapter(dict[str, Any], config=_JSON)


class Unstorable(Exception):
    """A value cannot be stored, or would come back different."""


class Unfit(Exception):
    """This process's code cannot run a stored task, though another version's might."""


def capture(args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """The arguments as they are now. The rest of the work is left for a call that fails."""
    return (
        args if all_immutable(args) else tuple(map(snapshot, args)),
        kwargs and {name: snapshot(value) for name, value in kwargs.items()},
    )


def dump_untyped(values: Mapping[str, Any]) -> str:
    """JSON for a handler whose signature only the worker knows."""
    captured = {name: snapshot(value) for name, value in values.items()}
    return _checked(captured, lambda some: _UNTYPED.dump_json(some, by_alias=True))


class Arguments:
    """One function's signature."""

    def __init__(self, function: Callable[..., Any], dropped: Sequence[str] = ()) -> None:
        """`dropped` names parameters that stored tasks may still have, and that are ignored."""
        self._function = inspect.unwrap(function)
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters.values()
        self._positional = [p.name for p in parameters if p.kind < Parameter.VAR_POSITIONAL]
        self._names = set(self.signature.parameters)
        self._dropped = set(dropped) - self._names
        self._required = {p.name for p in parameters if not _optional(p)}
        self._by_name_only = all(
            p.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY) for p in parameters
        )
        with suppress(NameError):  # a hint may name a class further down; `check` tries again
            _ = self._adapter

    def check(self) -> None:
        try:
            _ = self._adapter
        except NameError as error:
            raise ConfigError(f"a type hint cannot be resolved: {error}") from None

    def bind(self, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        """The values that were passed, by parameter. Raises `TypeError` as the call would."""
        values = dict(zip(self._positional, args), **kwargs)  # noqa: B905
        if (
            self._by_name_only
            and len(values) == len(args) + len(kwargs)
            and self._required.issubset(values)
            and self._names.issuperset(kwargs)
        ):
            return values
        return self.signature.bind(*args, **kwargs).arguments

    def dump(self, values: dict[str, Any]) -> str:
        return _checked(values, self._round_trip)

    def restore(self, stored: str) -> Kwargs:
        try:
            values: Kwargs = self._adapter.validator.validate_json(stored or "{}")
        except Exception as error:  # users' validators can raise anything
            raise Unfit(f"the arguments do not fit the handler: {_first_line(error)}") from None
        for name in self._dropped:
            values.pop(name, None)
        return values

    def call(self, function: Callable[..., Any], values: Kwargs) -> Any:
        """Call a function that has this signature."""
        if self._by_name_only:
            return function(**values)
        bound = inspect.BoundArguments(self.signature, values)
        bound.apply_defaults()
        return function(*bound.args, **bound.kwargs)

    def _round_trip(self, values: dict[str, Any]) -> bytes:
        adapter = self._adapter if self._required.issubset(values) else self._partial_adapter
        stored = adapter.serializer.to_json(values, by_alias=True, round_trip=True, warnings=False)
        restored = adapter.validator.validate_json(stored)
        for name, value in values.items():
            if not same(value, restored[name]):
                raise ValueError(
                    f"this {type(value).__name__} would come back different; "
                    "give the parameter a type hint that matches it exactly"
                )
        return stored

    @cached_property
    def _adapter(self) -> TypeAdapter[dict[str, Any]]:
        return self._build(self._required)

    @cached_property
    def _partial_adapter(self) -> TypeAdapter[dict[str, Any]]:
        """For finding the parameter at fault, one at a time."""
        return self._build(set())

    def _build(self, required: set[str]) -> TypeAdapter[dict[str, Any]]:
        hints = {name: self._hint(p) for name, p in self.signature.parameters.items()}
        try:
            return _adapter_for(hints | dict.fromkeys(self._dropped, Any), required)
        except (PydanticUserError, TypeError):
            for name, hint in hints.items():
                try:
                    _adapter_for({name: hint}, set())
                except (PydanticUserError, TypeError):
                    raise ConfigError(
                        f"the parameter {name!r} has a type that cannot be stored: {hint!r}"
                    ) from None
            raise

    def _hint(self, parameter: Parameter) -> Any:
        hint: Any = Any
        if parameter.annotation is not Parameter.empty:
            alone = SimpleNamespace(__annotations__={"it": parameter.annotation})
            scope = getattr(self._function, "__globals__", {})
            hint = get_type_hints(alone, scope, include_extras=True)["it"]
        if parameter.default is None:
            hint = hint | None
        if parameter.kind is Parameter.VAR_POSITIONAL:
            return tuple[hint, ...]
        return dict[str, hint] if parameter.kind is Parameter.VAR_KEYWORD else hint


def _adapter_for(hints: dict[str, Any], required: set[str]) -> TypeAdapter[dict[str, Any]]:
    if not all(map(_could_be_stored, hints.values())):
        raise TypeError
    fields = {name: hint if name in required else NotRequired[hint] for name, hint in hints.items()}
    record: Any = TypedDict("Stored", fields, closed=True)  # type: ignore[misc]
    # Pydantic passes a config all the way in only if the outermost type is not a record itself.
    Outer = NewType("Outer", record)  # type: ignore[valid-newtype]
    adapter: TypeAdapter[dict[str, Any]] = TypeAdapter(Outer, config=_JSON)
    adapter.rebuild(raise_errors=True)
    return adapter


def _could_be_stored(hint: Any) -> bool:
    """Pydantic accepts these hints, but no JSON brings their values back."""
    return (get_origin(hint) or hint) not in _NEVER_STORABLE and all(
        map(_could_be_stored, get_args(hint))
    )


def _optional(parameter: Parameter) -> bool:
    variadic = parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return variadic or parameter.default is not Parameter.empty


def _checked(values: dict[str, Any], to_json: Callable[[dict[str, Any]], bytes]) -> str:
    """`values` as JSON, or an error that names the parameter at fault."""

    for name, value in values.items():
        if type(value) is Refused:
            raise Unstorable(f"the parameter {name!r} cannot be stored: {value.why}")
    try:
        stored = to_json(values)
    except Exception as whole:
        for name, value in values.items():
            try:
                to_json({name: value})
            except Exception as error:
                why = _first_line(error)
                raise Unstorable(f"the parameter {name!r} cannot be stored: {why}") from None
        raise Unstorable(f"the arguments cannot be stored: {_first_line(whole)}") from None
    if len(stored) > MAX_ARGUMENT_BYTES:
        largest = max(values, key=lambda name: len(to_json({name: values[name]})))
        raise Unstorable(
            f"the arguments take {len(stored):,} bytes, and the limit is {MAX_ARGUMENT_BYTES:,}; "
            f"the largest is the parameter {largest!r}"
        )
    return stored.decode()


def _first_line(error: Exception) -> str:
    """Pydantic's own text quotes the value, which may be large or private."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or 'JSON'}: {first['msg']}"
    return str(error).partition("\n")[0]
