"""Arguments that an operator has edited, with a mask in the place of each secret.

A mask stands for the secret that was in its place. One that is followed by a path, as in
`**********card.number`, stands for what was there, which is how a secret is moved unseen.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from kafka_retry.core.event import MASK
from kafka_retry.core.jsontext import dumps, loads
from kafka_retry.handlers.secrets import Stored

Path = tuple[str, ...]


def edited(stored: Stored, after: dict[str, Any]) -> Stored:
    """What was secret stays so, even if it is replaced. Raises `ValueError`."""
    before, whole = (loads(stored.arguments), loads(stored.whole())) if stored.secrets else ({}, {})
    _check_lists(before, after)
    were, are = dict(_masks(before)), dict(_masks(after))
    named = {tuple(text.removeprefix(MASK).split(".")) for text in are.values()}
    gone = [path for path in were if path not in named and _at(after, path) is None]
    new = [path for path, text in are.items() if text == MASK and path not in were]
    renamed = {new[0]: gone[0]} if len(new) == len(gone) == 1 else {}

    def source_of(path: Path, text: str) -> Path:
        source = (
            tuple(text.removeprefix(MASK).split(".")) if text != MASK else renamed.get(path, path)
        )
        if _at(whole, source) is None or not any(source[: len(each)] == each for each in were):
            raise ValueError(
                f"the mask at {'.'.join(path)!r:.80} stands for no secret; to move one, "
                f'write its old path after the mask, as in "{MASK}card.number"'
            )
        return source

    def rebuilt(value: Any, path: Path, masked: bool) -> Any:
        if path in are:
            return MASK if masked else _at(whole, source_of(path, value))
        if masked and path in were and value is not None:
            return MASK
        if isinstance(value, dict):
            return {name: rebuilt(item, (*path, name), masked) for name, item in value.items()}
        if isinstance(value, list):
            return [rebuilt(item, (*path, str(n)), masked) for n, item in enumerate(value)]
        return value

    shown, revealed = rebuilt(after, (), True), rebuilt(after, (), False)
    secrets = {path[0]: revealed[path[0]] for path, _ in _masks(shown)}
    return Stored(dumps(shown), dumps(secrets) if secrets else "")


def _masks(value: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str) and value.startswith(MASK) and value[len(MASK) :][:1] != "*":
        yield path, value
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _masks(item, (*path, str(step)))


def _at(value: Any, path: Path) -> Any:
    try:
        return reduce(lambda it, step: it[int(step) if isinstance(it, list) else step], path, value)
    except LookupError, TypeError, ValueError:
        return None


def _check_lists(before: Any, after: Any) -> None:
    """A bare mask goes by its place, and so must not end up beside another item's fields."""
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before.keys() & after.keys():
            _check_lists(before[name], after[name])
    elif isinstance(before, list) and isinstance(after, list) and dumps(MASK) in dumps(after):
        moved = any(new != old and new in before for old, new in zip(before, after, strict=False))
        if moved or len(before) != len(after):
            raise ValueError("a list that holds secrets must keep its items in their places")
        for old, new in zip(before, after, strict=True):
            _check_lists(old, new)
