"""Secret arguments. An event's `arguments` show a mask, and its `secrets` what is behind it."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import Secret, SecretBytes, SecretStr, SerializationInfo, WrapSerializer

from kafka_retry.core.event import MASK, Event
from kafka_retry.core.jsontext import dumps, loads

T = TypeVar("T")

SECRET_TYPES = SecretStr, SecretBytes, Secret
MASKING = object()  # the serialization context in which secrets come out as the mask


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

    def sealed(self, names: Collection[str]) -> Stored:
        """With these parameters masked whole, if whoever wrote them did not know to."""
        shown, secrets = loads(self.arguments or "{}"), loads(self.secrets or "{}")
        bare = {n: shown[n] for n in names if shown.get(n) is not None and n not in secrets}
        if not bare:
            return self
        return Stored(dumps(shown | dict.fromkeys(bare, MASK)), dumps(secrets | bare), self.types)

    def secret_texts(self) -> set[str]:
        return set(_behind_masks(loads(self.arguments), loads(self.secrets or "{}")))


def mask_whole(task: Event, names: Collection[str]) -> None:
    """For a task whose sender did not know that these parameters are secret."""
    with suppress(ValueError, AttributeError, TypeError, RecursionError):  # then it will not fit
        task["arguments"], task["secrets"], _ = Stored(task["arguments"], task["secrets"]).sealed(
            names
        )


def _unmask(shown: Any, secret: Any) -> Any:
    """By position, not wholesale, so that an operator's edits to the rest are kept."""
    if isinstance(shown, dict) and isinstance(secret, dict):
        return {k: _unmask(v, secret[k]) if k in secret else v for k, v in shown.items()}
    if isinstance(shown, list) and isinstance(secret, list):
        return [*map(_unmask, shown, secret, strict=False), *shown[len(secret) :]]
    return secret if shown == MASK else shown


def _behind_masks(shown: Any, secret: Any) -> Iterator[str]:
    if isinstance(secret, dict | list):
        for place, item in secret.items() if isinstance(secret, dict) else enumerate(secret):
            try:
                yield from _behind_masks(MASK if shown == MASK else shown[place], item)
            except LookupError, TypeError:  # edited away
                continue
    elif shown == MASK and not isinstance(secret, bool | None):
        yield str(secret)
