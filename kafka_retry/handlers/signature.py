"""A function's parameters: those that are stored, and those that a provider supplies."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from types import GenericAlias, SimpleNamespace
from typing import Any, get_type_hints

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class _ToBeProvided:
    def __repr__(self) -> str:
        return "Provided()"


TO_BE_PROVIDED: Any = _ToBeProvided()


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.whole = inspect.signature(function)
        parameters = self.whole.parameters
        self.is_method = next(iter(parameters), "") == "self"
        self.provided = [n for n, p in parameters.items() if p.default is TO_BE_PROVIDED]
        self.provided += ["self"] * self.is_method
        self.stored = {name: p for name, p in parameters.items() if name not in self.provided}
        self.required = {name for name, p in self.stored.items() if not _optional(p)}
        self.positional = [n for n, p in parameters.items() if p.kind < Parameter.VAR_POSITIONAL]
        self._names = set(parameters)
        self._by_name_only = all(
            p.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
            for p in parameters.values()
        )

    def bind(self, args: Args, kwargs: Kwargs) -> Kwargs:
        """The values to store, by parameter. Raises `TypeError` as the call would."""
        values = dict(zip(self.positional, args), **kwargs)  # noqa: B905
        if not (
            self._by_name_only
            and len(values) == len(args) + len(kwargs)
            and self.required.issubset(values)
            and self._names.issuperset(kwargs)
        ):
            values = self.whole.bind(*args, **kwargs).arguments
        for name in self.provided:
            values.pop(name, None)
        return values

    def unbind(self, values: Kwargs) -> tuple[Args, Kwargs]:
        """Arguments for a call, with a placeholder for each provided one."""
        if self.is_method:
            values = values | {"self": TO_BE_PROVIDED}
        if self._by_name_only:
            return (), values
        bound = inspect.BoundArguments(self.whole, values)
        bound.apply_defaults()
        return bound.args, bound.kwargs

    def hint(self, name: str) -> Any:
        """Raises `NameError` if the hint names something that is not defined yet."""
        annotation = self.whole.parameters[name].annotation
        if annotation is Parameter.empty:
            return Any
        scope = getattr(inspect.unwrap(self.function), "__globals__", {})
        alone = SimpleNamespace(__annotations__={"it": annotation})
        return get_type_hints(alone, scope, include_extras=True)["it"]

    def stored_hint(self, name: str) -> Any:
        parameter, hint = self.stored[name], self.hint(name)
        if parameter.default is None:
            hint = hint | None
        if parameter.kind is Parameter.VAR_POSITIONAL:
            return GenericAlias(tuple, (hint, ...))
        return GenericAlias(dict, (str, hint)) if parameter.kind is Parameter.VAR_KEYWORD else hint


def _optional(parameter: Parameter) -> bool:
    variadic = parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return variadic or parameter.default is not Parameter.empty
