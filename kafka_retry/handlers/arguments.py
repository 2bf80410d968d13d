"""A call's arguments as a JSON object by parameter name, and back again by their type hints."""

import json
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import MAX_ARGUMENT_BYTES
from kafka_retry.handlers.schema import Codecs, Schema, UnstorableHint
from kafka_retry.handlers.secrets import MASKING, SECRET_TYPES, Stored
from kafka_retry.handlers.secrets import to_json as to_text
from kafka_retry.handlers.signature import Args, Kwargs, Signature
from kafka_retry.handlers.values import Refused, all_immutable, fields_of, same, snapshot


class Unstorable(Exception):
    """A value cannot be stored, or would come back different."""


class Unfit(Exception):
    """This process's code cannot run a stored task, though another version's might."""


class _Different(Exception):
    pass


class Arguments:
    def __init__(self, signature: Signature, codecs: Codecs, dropped: Sequence[str]) -> None:
        """`dropped` names parameters that stored tasks may still have, and that are ignored."""
        self._signature, self._codecs = signature, codecs
        self._dropped = set(dropped) - signature.stored.keys()
        with suppress(NameError):  # a hint may name a class further down; `check` tries again
            _ = self._schema

    def check(self) -> None:
        try:
            _ = self._schema
        except NameError as error:
            raise ConfigError(f"a type hint cannot be resolved: {error}") from None

    def capture(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """The arguments as they are now. The rest of the work is left for a call that fails."""
        if not all_immutable(args):
            names = iter(self._signature.positional)
            args = tuple(self._copy(next(names, ""), value) for value in args)
        return args, kwargs and {name: self._copy(name, value) for name, value in kwargs.items()}

    def dump(self, values: Kwargs) -> Stored:
        try:
            has_secrets = self._schema.has_secrets
        except (NameError, ConfigError) as error:  # a hint that is still not resolved
            raise Unstorable(str(error)) from None
        if not has_secrets:
            return Stored(_checked(values, self._round_trip))
        whole = json.loads(_checked(values, self._round_trip, discreet=True))
        shown = json.loads(
            self._schema.write(
                values, by_alias=True, round_trip=True, warnings=False, context=MASKING
            )
        )
        shown = _only_where(whole, shown)
        secret = {name: whole[name] for name in self.secret_names if name in whole}
        stored = Stored(to_text(shown), to_text(secret))
        if self._schema.writes_secrets_itself or json.loads(stored.whole()) != whole:
            # A user's own serializer may have shown one, or a mask could not be put back.
            stored = Stored(to_text(whole)).sealed(self.secret_names)
        return _within_limit(stored)

    def dump_secret(self, values: Kwargs) -> Stored:
        """The secret parameters alone, to know what to hide when the rest cannot be stored."""
        try:
            return self.dump({name: values[name] for name in self.secret_names if name in values})
        except Unstorable:
            return Stored("{}")

    def restore(self, arguments: str, secrets: str) -> Kwargs:
        try:
            whole = Stored(arguments, secrets).whole() if secrets else arguments or "{}"
            values: Kwargs = self._schema.read(whole)
        except Exception as error:  # users' validators can raise anything
            raise Unfit(f"the arguments do not fit the handler: {_why(error, secrets)}") from None
        for name in self._dropped:
            values.pop(name, None)
        return values

    @cached_property
    def secret_names(self) -> list[str]:
        """The parameters that are secret, or have a secret somewhere inside."""
        names = self._signature.stored if self._schema.has_secrets else ()
        return [name for name in names if self._build([name], ()).has_secrets]

    def _copy(self, name: str, value: Any) -> Any:
        return value if name in self._signature.provided else snapshot(value, self._codecs)

    def _round_trip(self, values: Kwargs) -> bytes:
        complete = self._signature.required.issubset(values)
        schema = self._schema if complete else self._build(values, ())
        # First without a model's unset fields, so that they are still unset in the retry. That
        # fails for a default that is made anew each time.
        for exclude_unset in True, False:
            stored = schema.write(
                values, by_alias=True, round_trip=True, warnings=False, exclude_unset=exclude_unset
            )
            try:
                restored = schema.read(stored)
            except ValidationError:
                if exclude_unset:
                    continue
                raise
            if same(values, restored, self._codecs):
                return stored
        raise _Different("it would come back different; give it a type hint that matches exactly")

    @cached_property
    def _schema(self) -> Schema:
        try:
            return self._build(self._signature.stored, self._signature.required)
        except UnstorableHint:
            for name in self._signature.stored:
                try:
                    self._build([name], ())
                except UnstorableHint:
                    raise ConfigError(
                        f"the parameter {name!r} has a type that cannot be stored, "
                        f"{self._signature.hint(name)!r}; call app.register_type first, "
                        "or give it the default Provided()"
                    ) from None
            raise

    def _build(self, names: Collection[str], required: Collection[str]) -> Schema:
        hints = {name: self._signature.stored_hint(name) for name in names}
        return Schema(hints | dict.fromkeys(self._dropped, Any), required, self._codecs)


def dump_untyped(values: Mapping[str, Any], codecs: Codecs, secret: Collection[str]) -> Stored:
    """For a handler whose signature only the worker may know."""
    found_secret = set(secret)

    def plain(name: str, value: Any) -> Any:
        if type(value) in codecs:
            return codecs[type(value)].encode(value)
        if isinstance(value, SECRET_TYPES):
            found_secret.add(name)
            return value.get_secret_value()
        if isinstance(value, BaseModel):
            value = value.model_dump(by_alias=True, round_trip=True)
        if (fields := value if isinstance(value, dict) else fields_of(value)) is not None:
            return {key: plain(name, item) for key, item in fields.items()}
        return (
            [plain(name, item) for item in value]
            if isinstance(value, list | tuple | Set | deque)
            else value
        )

    def write(some: Kwargs) -> bytes:
        whole = {name: plain(name, value) for name, value in some.items()}
        return to_json(whole, bytes_mode="base64", inf_nan_mode="strings")

    whole = Stored(_checked({n: snapshot(value, codecs) for n, value in values.items()}, write))
    return _within_limit(whole.sealed(found_secret)) if found_secret else whole


def _checked(values: Kwargs, write: Callable[[Kwargs], bytes], discreet: bool = False) -> str:
    """`values` as JSON, or an error that names the parameter at fault."""
    for name, value in values.items():
        if type(value) is Refused:
            raise Unstorable(f"the parameter {name!r} cannot be stored: {value.why}")
    try:
        stored = write(values)
    except Exception as whole:
        for name, value in values.items():
            try:
                write({name: value})
            except Exception as error:
                why = _why(error, discreet)
                raise Unstorable(f"the parameter {name!r} cannot be stored: {why}") from None
        raise Unstorable(f"the arguments cannot be stored: {_why(whole, discreet)}") from None
    if len(stored) > MAX_ARGUMENT_BYTES:
        largest = max(values, key=lambda name: len(write({name: values[name]})))
        raise Unstorable(
            f"the arguments take {len(stored):,} bytes, and the limit is {MAX_ARGUMENT_BYTES:,}; "
            f"the largest is the parameter {largest!r}"
        )
    return stored.decode()


def _only_where(whole: Any, shown: Any) -> Any:
    """`shown` without the fields that `whole` leaves out."""
    if isinstance(whole, dict) and isinstance(shown, dict):
        return {
            name: _only_where(whole[name], item) for name, item in shown.items() if name in whole
        }
    if isinstance(whole, list) and isinstance(shown, list):
        return list(map(_only_where, whole, shown))
    return shown


def _within_limit(stored: Stored) -> Stored:
    if sum(len(part.encode()) for part in stored) > MAX_ARGUMENT_BYTES:
        raise Unstorable(f"with their secrets, the arguments pass {MAX_ARGUMENT_BYTES:,} bytes")
    return stored


def _why(error: Exception, secrets: object) -> str:
    """Pydantic's own text quotes the value, and a validator's may."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return (
            f"{'.'.join(map(str, first['loc'])) or 'JSON'}: {first['type' if secrets else 'msg']}"
        )
    return (
        type(error).__name__
        if secrets and not isinstance(error, _Different)
        else str(error).partition("\n")[0]
    )
