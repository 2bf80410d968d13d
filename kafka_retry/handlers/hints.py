"""Type hints as real types, even those that are postponed or imported under `TYPE_CHECKING`."""

import ast
import dataclasses
import inspect
import linecache
import sys
from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from types import FrameType, SimpleNamespace
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from kafka_retry.handlers.callables import layers


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """By default `inspect` evaluates every hint, and fails on one that is not defined yet."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


class Scope:
    """The names that a handler's hints can use. Make it while the handler is being declared."""

    def __init__(self, function: Callable[..., Any], annotations: Iterable[object]) -> None:
        body = layers(function)[-1]
        module = sys.modules.get(getattr(body, "__module__", None) or "builtins")
        self._globals: dict[str, Any] = getattr(body, "__globals__", vars(module) if module else {})
        self._locals: dict[str, Any] = {}
        self._written = repr(list(annotations))
        self._look_around()

    def resolve(self, annotation: object, importing: bool) -> Any:
        """Raises `NameError` for a name that is not defined yet.

        With `importing` it runs a `TYPE_CHECKING` import. That is not safe while the handler's
        module is still being imported, since such imports are often circular.
        """
        alone = SimpleNamespace(__annotations__={"it": annotation})
        while True:
            try:
                return get_type_hints(alone, self._globals, self._locals, include_extras=True)["it"]
            except NameError as error:
                if not (importing and error.name and self._import(error.name)):
                    raise
            except ImportError as error:  # of a `lazy` import, which is often circular too
                raise NameError(str(error)) from error

    def may_define(self, name: str | None) -> bool:
        """False only if the module's source shows that nothing will ever give this name."""
        names, imports = _bindings(self._globals.get("__file__") or "")
        return not (name and names) or name in names or name in imports or "*" in imports

    def _look_around(self) -> None:
        """Keep the names that the hints use from the functions and classes that declare it."""
        frame: FrameType | None = inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_globals is self._globals and frame.f_code.co_name != "<module>":
                for name, value in frame.f_locals.items():
                    if name in self._written and _could_be_a_hint(value):
                        self._locals.setdefault(name, value)

    def _import(self, name: str) -> bool:
        statement = _bindings(self._globals.get("__file__") or "")[1].get(name)
        if not statement or name in self._locals:
            return False
        try:
            exec(statement, dict(self._globals), self._locals)
        except Exception as error:
            raise NameError(f"{name} cannot be imported: {error}", name=name) from None
        return True


def _could_be_a_hint(value: object) -> bool:
    is_alias = type(value).__module__ in ("typing", "typing_extensions", "types")
    return is_alias or inspect.isclass(value) or inspect.ismodule(value)


@lru_cache(maxsize=32)
def _bindings(path: str) -> tuple[set[str], dict[str, str]]:
    """The names that a source file binds, and for each that it imports, a statement that does."""
    names: set[str] = set()
    imports: dict[str, str] = {}
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(path)))):
            if isinstance(node, ast.ClassDef | ast.FunctionDef):
                names.add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.add(node.id)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for alias in list(node.names):
                    node.names = [alias]
                    name = alias.asname or alias.name.partition(".")[0]
                    imports.setdefault(name, ast.unparse(node))
    return names, imports


def classes_in(hints: Iterable[Any]) -> set[type]:
    """Every class that the hints name, down through the fields of records."""
    found: set[type] = set()
    pending, aliases = list(hints), []
    while pending:
        hint = pending.pop()
        pending += get_args(hint)
        if isinstance(kind := get_origin(hint) or hint, type):
            if kind not in found:
                found.add(kind)
                pending += _field_hints(kind)
        elif type(kind).__name__ in ("TypeAliasType", "NewType") and kind not in aliases:
            aliases.append(kind)
            pending.append(getattr(kind, "__value__", None) or getattr(kind, "__supertype__", None))
    return found


def _field_hints(kind: type) -> Iterator[Any]:
    if issubclass(kind, BaseModel):
        yield from (field.annotation for field in kind.model_fields.values())
    elif dataclasses.is_dataclass(kind) or issubclass(kind, dict | tuple):
        with suppress(NameError, TypeError):  # pydantic reports it
            yield from get_type_hints(kind).values()
