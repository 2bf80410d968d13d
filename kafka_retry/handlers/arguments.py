"""A call's arguments as a JSON object by parameter name, and back again by their type hints."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import MAX_ARGUMENT_BYTES
from kafka_retry.core.holds import UNFIT_ARGUMENTS
from kafka_retry.core.jsontext import dumps, loads
from kafka_retry.handlers import exact
from kafka_retry.handlers.schema import Codecs, Schema, UnstorableHint
from kafka_retry.handlers.secrets import MASKING, Stored
from kafka_retry.handlers.signature import UNDECLARED, Args, Kwargs, Signature
from kafka_retry.handlers.values import Refused, all_plain, round_trip, snapshot, type_name


class Unstorable(Exception):
    """A value cannot be stored, or would come back different."""


class Unfit(Exception):
    """This process's code cannot run a stored task, though another version's might."""


class Arguments:
    def __init__(self, signature: Signature, codecs: Codecs, dropped: Sequence[str]) -> None:
        """`dropped` names parameters that stored tasks may still have, and that are ignored."""
        self._signature, self._codecs = signature, codecs
        self._dropped = set(dropped) - signature.stored.keys()
        self._names = frozenset((*signature.stored, *(UNDECLARED if signature.meddling else ())))
        self._schemas: dict[tuple[frozenset[str], frozenset[str]], Schema] = {}
        self._met: dict[str, set[type]] = {}  # by parameter
        self.untried = False  # whether a call has passed a kind of value that none had before
        for name in signature.stored:
            try:
                signature.stored_hint(name, importing=False)
            except NameError as error:  # it may be defined further down; `check` tries again
                self.untried = True
                if not signature.scope.may_define(error.name):
                    raise ConfigError(f"the hint of {name!r} cannot be resolved: {error}") from None
        if not self.untried:
            with suppress(NameError):  # of a record's field
                _ = self._schema

    def check(self) -> None:
        try:
            _ = self._schema
        except NameError as error:
            raise ConfigError(
                f"a type hint cannot be resolved: {why_unfit(error, False)}"
            ) from None

    def capture(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """The arguments as they are now. The rest of the work is left for a call that fails."""
        if not all_plain(args):
            names = iter(self._signature.positional)
            args = tuple([self._copy(next(names, ""), value) for value in args])
        if kwargs and not all_plain(kwargs.values()):
            kwargs = {name: self._copy(name, value) for name, value in kwargs.items()}
        return args, kwargs

    def dump(self, values: Kwargs, guessed: bool = False) -> Stored:
        """With `guessed`, the names may be wrong, so any of the values may be a secret."""
        try:
            self.check()
        except ConfigError as error:
            raise Unstorable(str(error)) from None
        for name, value in values.items():
            refuse_if_marked(name, value)
        if not (stored := self._by_hints(values)):
            fitting = {n: value for n, value in values.items() if self._by_hints({n: value})}
            stored = self._by_hints(fitting)
            others = {n: value for n, value in values.items() if not stored or n not in fitting}
            stored = self._exactly(others, stored or Stored("{}"))
        return within_limit(stored.sealed(values) if guessed and self.secret_names else stored)

    def dump_secret(self, values: Kwargs) -> Stored:
        """The secret parameters alone, to know what to hide when the rest cannot be stored."""
        try:
            return self.dump({name: values[name] for name in self.secret_names if name in values})
        except Unstorable, NameError, ConfigError:
            return Stored("{}")

    def restore(self, stored: Stored, is_encrypted: bool = False) -> Kwargs:
        try:
            values = self._read_noted(stored) if stored.types else self._schema.read(stored.whole())
        except Exception as error:  # users' validators can raise anything
            why = why_unfit(error, stored.secrets or is_encrypted)
            raise Unfit(f"{UNFIT_ARGUMENTS} the handler: {why}") from None
        for name in self._dropped:
            values.pop(name, None)
        return values  # type: ignore[no-any-return]

    @cached_property
    def secret_names(self) -> list[str]:
        """The parameters that are secret, or have a secret somewhere inside."""
        names = self._signature.stored if self._schema.has_secrets else ()
        return [name for name in names if self._schema_of([name], ()).has_secrets]

    def _copy(self, name: str, value: Any) -> Any:
        if name in self._signature.provided:
            return value
        met = self._met.setdefault(name if name in self._names else "", set())
        known = len(met)
        copied = snapshot(value, self._codecs, met)
        self.untried |= len(met) > known
        return copied

    def _by_hints(self, values: Kwargs) -> Stored | None:
        schema = self._schema if self._required.issubset(values) else self._schema_of(values, ())
        try:
            text = round_trip(schema, values, self._codecs)
        except Exception:  # whatever a serializer or a comparison makes of a strange value
            return None
        if text is None or not schema.has_secrets:
            return None if text is None else Stored(text)
        whole = loads(text)
        shown = _only_where(whole, loads(schema.write(values, context=MASKING)))
        secret = {name: whole[name] for name in self.secret_names if name in whole}
        stored = Stored(dumps(shown), dumps(secret))
        if schema.writes_secrets_itself or loads(stored.whole()) != whole:
            # A user's own serializer may have shown one, or a mask could not be put back.
            return Stored(text).sealed(self.secret_names)
        return stored

    def _exactly(self, values: Kwargs, rest: Stored) -> Stored:
        """Add values to `rest`, each with a note of its types."""
        written, notes, secret = {}, {}, []
        for name, value in values.items():
            hint = self._signature.stored_hint(name)
            writer = exact.Writer(self._classes, hint is not Any, name in self.secret_names)
            try:
                written[name], notes[name] = writer.write(value)
                restored = exact.read(loads(dumps(written[name])), notes[name], self._classes)
                if dumps(writer.write(restored)[0]) != dumps(written[name]):
                    raise ValueError("it would come back different")
            except Exception as error:
                is_leaf = isinstance(error, exact.NoExactForm)
                why = (
                    f"{error} has no JSON form" if is_leaf else why_unfit(error, writer.has_secrets)
                )
                raise Unstorable(
                    f"the parameter {name!r} cannot be stored: its value is of type "
                    f"{type_name(type(value))} and its hint is {type_name(hint)}; {why}"
                ) from None
            secret += [name] * writer.has_secrets
        shown = dumps(loads(rest.arguments) | written)
        return Stored(shown, rest.secrets, dumps(notes)).sealed(secret)

    def _read_noted(self, stored: Stored) -> Any:
        whole, values = loads(stored.whole()), {}
        for name, note in loads(stored.types).items():
            if name in whole and name in self._names:
                with suppress(exact.UnknownClass):  # renamed since, so its hint must do
                    values[name] = exact.read(whole[name], note, self._classes)
                    del whole[name]
        schema = self._schema_of(self._names, self._required - values.keys())
        return schema.read(dumps(whole)) | values

    @property
    def _required(self) -> set[str]:
        """None under a decorator that may supply any of them."""
        return set() if self._signature.meddling else self._signature.required

    @cached_property
    def _classes(self) -> exact.Classes:
        return exact.Classes(self._schema.classes, self._codecs)

    @cached_property
    def _schema(self) -> Schema:
        try:
            return self._schema_of(self._names, self._required)
        except UnstorableHint:
            for name in self._signature.stored:
                try:
                    self._schema_of([name], ())
                except UnstorableHint:
                    raise ConfigError(
                        f"the parameter {name!r} has a type that cannot be stored, "
                        f"{self._signature.hint(name)!r}; call app.register_type first, give "
                        "it the default Provided(), or if a decorator supplies it, list it in "
                        "`injected`"
                    ) from None
            raise

    def _schema_of(self, names: Collection[str], required: Collection[str]) -> Schema:
        if (key := (frozenset(names), frozenset(required))) not in self._schemas:
            in_order = [name for name in (*self._signature.stored, *UNDECLARED) if name in names]
            hints = {name: self._signature.stored_hint(name) for name in in_order}
            hints |= dict.fromkeys(self._dropped, Any)
            self._schemas[key] = Schema.of_object(hints, required, self._codecs)
        return self._schemas[key]


def refuse_if_marked(name: str, value: Any) -> None:
    """A snapshot marks each argument that it could not copy; `*args` holds several."""
    items = value.values() if type(value) is dict else value if type(value) is tuple else ()
    for each in value, *items:
        if type(each) is Refused:
            raise Unstorable(f"the parameter {name!r} cannot be stored: {each.why}")


def within_limit(stored: Stored) -> Stored:
    if 4 * sum(map(len, stored)) <= MAX_ARGUMENT_BYTES:  # whatever its characters are
        return stored
    if (size := sum(len(part.encode()) for part in stored)) > MAX_ARGUMENT_BYTES:
        whole = loads(stored.whole())
        largest = max(whole, key=lambda name: len(dumps(whole[name])))
        raise Unstorable(
            f"the arguments take {size:,} bytes, and the limit is {MAX_ARGUMENT_BYTES:,}; "
            f"the largest is the parameter {largest!r}"
        )
    return stored


def _only_where(whole: Any, shown: Any) -> Any:
    """`shown` without the fields that `whole` leaves out."""
    if isinstance(whole, dict) and isinstance(shown, dict):
        return {
            name: _only_where(whole[name], item) for name, item in shown.items() if name in whole
        }
    if isinstance(whole, list) and isinstance(shown, list):
        return list(map(_only_where, whole, shown, strict=False))
    return shown


def why_unfit(error: Exception, secrets: object) -> str:
    """Pydantic's own text quotes the value, a validator's may, and a mapping's key is in a path."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        path = ".".join(map(str, first["loc"][: 1 if secrets else None]))
        return f"{path or 'JSON'}: {first['type' if secrets else 'msg']}"
    return type(error).__name__ if secrets else str(error).partition("\n")[0]
