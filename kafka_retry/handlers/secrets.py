"""Secret arguments. An event's `arguments` show a mask, and its `secrets` what is behind it."""

import base64
import json
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, TypeVar
from urllib.parse import quote, quote_plus

from pydantic import Secret, SecretBytes, SecretStr, SerializationInfo, WrapSerializer

from kafka_retry.core.jsontext import dumps, loads

T = TypeVar("T")

SECRET_TYPES = SecretStr, SecretBytes, Secret
MASK = "**********"
MASKING = object()  # the serialization context in which secrets come out as the mask

_SHORTEST_HIDDEN = 3  # hiding every "1" or "ok" would only garble the text


def mask_or_write(value: Any, write: Callable[[Any], Any], info: SerializationInfo) -> Any:
    return MASK if info.context is MASKING else write(value)


def mask_or_reveal(secret: Any, info: SerializationInfo) -> Any:
    """For pydantic's own secret types, which would write asterisks even for the retry."""
    value = secret.get_secret_value()
    return MASK if info.context is MASKING else value


Sensitive = Annotated[T, WrapSerializer(mask_or_write, when_used="json-unless-none")]


class Stored(NamedTuple):
    """Arguments as an event holds them: JSON objects by parameter name, or empty text for none."""

    arguments: str
    secrets: str = ""
    types: str = ""  # of the values that their hints would not restore

    def whole(self) -> str:
        if not self.secrets:
            return self.arguments or "{}"
        return dumps(_unmask(loads(self.arguments), loads(self.secrets)))

    def sealed(self, names: Collection[str]) -> "Stored":
        """With these parameters masked whole, if whoever wrote them did not know to."""
        shown, secrets = loads(self.arguments or "{}"), loads(self.secrets or "{}")
        bare = {n: shown[n] for n in names if shown.get(n) is not None and n not in secrets}
        if not bare:
            return self
        return Stored(dumps(shown | dict.fromkeys(bare, MASK)), dumps(secrets | bare), self.types)

    def edited(self, shown: dict[str, Any]) -> "Stored":
        """With an operator's version of `arguments`. What was secret stays so, even if replaced."""
        if not self.secrets:
            return Stored(dumps(shown))
        secrets = loads(self.secrets)
        _check_masks_in_place(loads(self.arguments), shown)
        whole = _unmask(shown, secrets)
        kept = {name: whole[name] for name in secrets if name in whole}
        return Stored(dumps(_mask_like(loads(self.arguments), shown)), dumps(kept))

    def secret_texts(self) -> set[str]:
        return set(_behind_masks(loads(self.arguments), loads(self.secrets or "{}")))

    def hider(self) -> Callable[[str], str]:
        """A function that masks the secrets in a text, such as an error that quotes one."""
        forms = {form for secret in self.secret_texts() for form in _forms(secret)}
        longest_first = sorted((s for s in forms if len(s) >= _SHORTEST_HIDDEN), key=len)[::-1]

        def hide(text: str) -> str:
            for secret in longest_first:
                text = text.replace(secret, MASK)
            return text

        return hide


def _forms(secret: str) -> Iterator[str]:
    """As an error might quote it."""
    yield from (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1])
    with suppress(ValueError):
        yield from (quote(secret), quote_plus(secret))
        as_bytes = base64.b64decode(secret, b"-_", validate=True)  # which is how bytes are stored
        yield repr(as_bytes)[2:-1]
        yield as_bytes.decode()


def _unmask(shown: Any, secret: Any) -> Any:
    """By position, not wholesale, so that an operator's edits to the rest are kept."""
    if isinstance(shown, dict) and isinstance(secret, dict):
        return {k: _unmask(v, secret[k]) if k in secret else v for k, v in shown.items()}
    if isinstance(shown, list) and isinstance(secret, list):
        return [*map(_unmask, shown, secret), *shown[len(secret) :]]
    return secret if shown == MASK else shown


def _check_masks_in_place(before: Any, after: Any) -> None:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before.keys() & after.keys():
            _check_masks_in_place(before[name], after[name])
    elif isinstance(before, list) and isinstance(after, list) and MASK in dumps(before):
        moved = any(new != old and new in before for old, new in zip(before, after, strict=False))
        if moved or len(before) != len(after):
            raise ValueError("a list that holds secrets must keep its items in their places")
        for old, new in zip(before, after, strict=True):
            _check_masks_in_place(old, new)


def _mask_like(model: Any, value: Any) -> Any:
    if isinstance(model, dict) and isinstance(value, dict):
        return {name: _mask_like(model.get(name), item) for name, item in value.items()}
    if isinstance(model, list) and isinstance(value, list):
        return [*map(_mask_like, model, value), *value[len(model) :]]
    return MASK if model == MASK else value


def _behind_masks(shown: Any, secret: Any) -> Iterator[str]:
    if isinstance(secret, dict | list):
        for place, item in secret.items() if isinstance(secret, dict) else enumerate(secret):
            try:
                yield from _behind_masks(MASK if shown == MASK else shown[place], item)
            except (LookupError, TypeError):  # edited away
                continue
    elif shown == MASK and not isinstance(secret, bool | None):
        yield str(secret)
