"""A key as it is stored. Different keys are never stored alike."""

from hashlib import sha256

from kafka_retry.core.event import MAX_KEY_LENGTH, clip

SECRET = "sha256:"  # how a secret key begins
_SHOWN = MAX_KEY_LENGTH - 65  # the rest is for a separator and a digest


def digest(text: str) -> str:
    """What stands for a secret key."""
    return f"{SECRET}{_hex(text)}"


def stored_key(text: str) -> str:
    """A key that is too long, or is not valid text, is its start and its digest."""
    return text if clip(text, MAX_KEY_LENGTH) == text else with_digest(text)


def with_digest(text: str) -> str:
    return f"{clip(text, _SHOWN)}\N{HORIZONTAL ELLIPSIS}{_hex(text)}"


def spellings(text: str) -> set[str]:
    """What a person who types this key may mean. Release 0.1.0 clipped long ones."""
    return {stored_key(text), digest(text), clip(text, MAX_KEY_LENGTH)}


def _hex(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()
