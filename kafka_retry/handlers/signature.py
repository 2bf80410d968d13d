"""How a call's arguments map to the names that they are stored under, and back to a call."""

from collections.abc import Callable, Collection
from contextlib import suppress
from inspect import BoundArguments, Parameter
from types import GenericAlias, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from kafka_retry.handlers import callables
from kafka_retry.handlers.callables import Meddling
from kafka_retry.handlers.hints import Scope, signature_of

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

# The stored names of what a decorator takes for itself, by position and by keyword.
UNDECLARED = _MORE_ARGS, _MORE_KWARGS = "*", "**"


class _ToBeProvided:
    def __repr__(self) -> str:
        return "Provided()"


TO_BE_PROVIDED: Any = _ToBeProvided()


class Binding(NamedTuple):
    values: Kwargs
    # Under a meddling decorator: how many parameters were skipped, and those passed by position.
    positions: str = ""
    guessed: bool = False  # the call did not match the declared signature


class Signature:
    def __init__(self, function: Callable[..., Any], injected: Collection[str] = ()) -> None:
        """`injected` names parameters that a decorator supplies, and that callers never pass."""
        self.function = function
        declared = signature_of(function)
        parameters = {n: p for n, p in declared.parameters.items() if n not in injected}
        self.whole = declared.replace(parameters=list(parameters.values()))
        self.meddling = callables.meddling(function)
        self.is_method = next(iter(parameters), "") == "self"
        self.provided = [n for n, p in parameters.items() if p.default is TO_BE_PROVIDED]
        self.provided += ["self"] * self.is_method
        self.stored = {name: p for name, p in parameters.items() if name not in self.provided}
        self.required = {name for name, p in self.stored.items() if not _optional(p)}
        self.positional = [n for n, p in parameters.items() if p.kind < Parameter.VAR_POSITIONAL]
        self.scope = Scope(function, (p.annotation for p in parameters.values()))
        self._keywords = {name for name, p in parameters.items() if p.kind in _NAMED}
        self._by_name_only = len(self._keywords) == len(parameters)
        variadic = {p.kind: name for name, p in parameters.items()}
        self._more_args = variadic.get(Parameter.VAR_POSITIONAL, _MORE_ARGS)
        self._more_kwargs = variadic.get(Parameter.VAR_KEYWORD, _MORE_KWARGS)

    def bind(self, args: Args, kwargs: Kwargs) -> list[Binding]:
        """The values to store, by name. Raises `TypeError` as the call would.

        There are several only if a decorator adds or drops arguments, and hints do not show which.
        """
        if not self.meddling:
            return [Binding(self._bind_declared(args, kwargs))]
        if self._accepts(args, kwargs):
            return [self._bind_skipping(0, args, kwargs)]
        unfilled = sum(n in self.required and n not in kwargs for n in self.positional[len(args) :])
        surplus = 0 if self._more_args != _MORE_ARGS else max(len(args) - len(self.positional), 0)
        skips = sorted(range(-surplus, unfilled + 1), key=abs)
        found = [self._bind_skipping(n, args, kwargs)._replace(guessed=True) for n in skips]
        scores = [sum(map(self._fit, each.values.items())) for each in found]
        return [each for each, score in zip(found, scores, strict=True) if score == max(scores)]

    def unbind(self, values: Kwargs, positions: str) -> tuple[Args, Kwargs]:
        """Arguments for a call, passed as the original's were. `self` is a placeholder."""
        own = (TO_BE_PROVIDED,) * self.is_method
        if self._by_name_only and not self.meddling:
            return own, values
        kwargs = dict(values)
        more = {name: list(kwargs.pop(name, ())) for name in {self._more_args, _MORE_ARGS}}
        keywords = kwargs.pop(self._more_kwargs, {})
        args = []
        for name in self._by_position(values, positions):
            if name not in more:
                args.append(kwargs.pop(name, self.whole.parameters[name].default))
            elif more[name]:
                args.append(more[name].pop(0))
        return (*own, *args, *more[self._more_args]), kwargs | keywords

    def is_mismatch(self, error: BaseException, args: Args, kwargs: Kwargs) -> bool:
        """Whether `error` is Python's own refusal of these arguments, so that nothing ran."""
        if type(error) is not TypeError or self._accepts(args, kwargs):
            return False
        names = (getattr(layer, "__qualname__", "") for layer in callables.layers(self.function))
        return not self.meddling or str(error).startswith(tuple(f"{name}() " for name in names))

    def call_with(self, function: Callable[..., object], values: Kwargs) -> object:
        """Call a function that takes the stored parameters."""
        bound = BoundArguments(self.whole.replace(parameters=list(self.stored.values())), values)
        return function(*bound.args, **bound.kwargs)

    def hint(self, name: str, importing: bool = True) -> Any:
        """Raises `NameError` if the hint names something that is not defined yet."""
        annotation = self.whole.parameters[name].annotation
        return Any if annotation is Parameter.empty else self.scope.resolve(annotation, importing)

    def stored_hint(self, name: str, importing: bool = True) -> Any:
        if name in UNDECLARED:
            return Any
        parameter, hint = self.stored[name], self.hint(name, importing)
        if parameter.default is None:
            hint = hint | None
        if parameter.kind is Parameter.VAR_POSITIONAL:
            return GenericAlias(tuple, (hint, ...))
        return GenericAlias(dict, (str, hint)) if parameter.kind is Parameter.VAR_KEYWORD else hint

    def _accepts(self, args: Args, kwargs: Kwargs) -> bool:
        try:
            self._bind_declared(args, kwargs)
        except TypeError:
            return False
        return True

    def _bind_declared(self, args: Args, kwargs: Kwargs) -> Kwargs:
        values = dict(zip(self.positional, args), **kwargs)  # noqa: B905
        if not (
            self._by_name_only
            and len(values) == len(args) + len(kwargs)
            and self.required.issubset(values)
            and self._keywords.issuperset(kwargs)
        ):
            values = self.whole.bind(*args, **kwargs).arguments
        for name in self.provided:
            values.pop(name, None)
        return values

    def _bind_skipping(self, skipped: int, args: Args, kwargs: Kwargs) -> Binding:
        """As if a decorator put `skipped` arguments in front, or below zero took that many."""
        names = self.positional[self.is_method :]
        values: Kwargs = {}
        slots = []
        for index, value in enumerate(args[self.is_method :], skipped):
            if 0 <= index < len(names) and names[index] not in self._keywords & kwargs.keys():
                slots.append(names[index])
                values[names[index]] = value
            else:
                slots.append(slot := self._more_args if index >= len(names) else _MORE_ARGS)
                values[slot] = (*values.get(slot, ()), value)
        for name, value in kwargs.items():
            is_named = name in self._keywords
            (values if is_named else values.setdefault(self._more_kwargs, {}))[name] = value
        for name in self.provided:
            values.pop(name, None)
        return Binding(values, " ".join([str(skipped), *slots]))

    def _by_position(self, values: Kwargs, positions: str) -> list[str]:
        """The stored names that go by position, in order."""
        names, variadic = self.positional[self.is_method :], (self._more_args, _MORE_ARGS)
        if positions:
            skipped, *slots = positions.split()
            # The parameters may have been changed since, by a deploy or a repair.
            if all(
                slot in variadic
                or (names[index : index + 1] == [slot] and slot in (*values, *self.provided))
                for index, slot in enumerate(slots, int(skipped))
            ):
                return slots
        if values.get(self._more_args):
            return names
        parameters, slots = self.whole.parameters, []
        for name in names:
            wanted = self.meddling is Meddling.BY_POSITION and name in values
            if parameters[name].kind is not Parameter.POSITIONAL_ONLY and not wanted:
                break
            slots.append(name)
        return slots

    def _fit(self, argument: tuple[str, Any]) -> int:
        """1 if a value is of its parameter's class, -1 if it is not, and 0 if that is unknown."""
        name, value = argument
        if name in self.positional:
            with suppress(NameError, TypeError):  # `isinstance` takes no `Any` or `Literal`
                return 1 if isinstance(value, _classes(self.hint(name))) else -1
        return 0


_NAMED = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY


def _optional(parameter: Parameter) -> bool:
    variadic = parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return variadic or parameter.default is not Parameter.empty


def _classes(hint: Any) -> tuple[Any, ...]:
    if get_origin(hint) is Annotated:
        return _classes(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return tuple(map(_classes, get_args(hint)))
    return (int, float) if hint is float else (get_origin(hint) or hint,)
