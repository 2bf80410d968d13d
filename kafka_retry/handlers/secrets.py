"""Secret arguments. An event's `arguments` show a mask, and its `secrets` what is behind it."""

import json
from collections.abc import Callable, Collection, Iterator
from typing import Annotated, Any, NamedTuple, TypeVar
from urllib.parse import quote, quote_plus

from pydantic import Secret, SecretBytes, SecretStr, SerializationInfo, WrapSerializer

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
    """Arguments as an event holds them: two JSON objects, the second empty if none is secret."""

    arguments: str
    secrets: str = ""

    def whole(self) -> str:
        if not self.secrets:
            return self.arguments or "{}"
        return to_json(_unmask(json.loads(self.arguments), json.loads(self.secrets)))

    def sealed(self, names: Collection[str]) -> "Stored":
        """With these parameters masked whole, if whoever wrote them did not know to."""
        shown, secrets = json.loads(self.arguments or "{}"), json.loads(self.secrets or "{}")
        bare = {n: shown[n] for n in names if shown.get(n) is not None and n not in secrets}
        if not bare:
            return self
        return Stored(to_json(shown | dict.fromkeys(bare, MASK)), to_json(secrets | bare))

    def edited(self, shown: dict[str, Any]) -> "Stored":
        """With an operator's version of `arguments`. What was secret stays so, even if replaced."""
        if not self.secrets:
            return Stored(to_json(shown))
        secrets = json.loads(self.secrets)
        whole = _unmask(shown, secrets)
        kept = {name: whole[name] for name in secrets if name in whole}
        return Stored(to_json(_mask_like(json.loads(self.arguments), shown)), to_json(kept))

    def hider(self) -> Callable[[str], str]:
        """A function that masks the secrets in a text, such as an error that quotes one."""
        found = set(_behind_masks(json.loads(self.arguments), json.loads(self.secrets)))
        forms = {f(s) for s in found for f in (str, quote, quote_plus, _escaped)}
        longest_first = sorted((s for s in forms if len(s) >= _SHORTEST_HIDDEN), key=len)[::-1]

        def hide(text: str) -> str:
            for secret in longest_first:
                text = text.replace(secret, MASK)
            return text

        return hide


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _escaped(text: str) -> str:
    return repr(text)[1:-1]


def _unmask(shown: Any, secret: Any) -> Any:
    """By position, not wholesale, so that an operator's edits to the rest are kept."""
    if isinstance(shown, dict) and isinstance(secret, dict):
        return {k: _unmask(v, secret[k]) if k in secret else v for k, v in shown.items()}
    if isinstance(shown, list) and isinstance(secret, list):
        return [*map(_unmask, shown, secret), *shown[len(secret) :]]
    return secret if shown == MASK else shown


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
