"""The encryption keys: the first encrypts, and all decrypt."""

import base64
import hmac
import os
import re
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from math import inf
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from kafka_retry.core.errors import Unavailable
from kafka_retry.observe.logs import log

KeyTexts = str | Sequence[str]
KeySource = KeyTexts | Callable[[], KeyTexts]

_FROM_URL_SAFE = str.maketrans("-_", "+/")
_ID_SIZE, _NONCE_SIZE, _KEY_SIZE = 4, 12, 32
_FETCH_INTERVAL = 60.0


def new_key() -> str:
    return base64.b64encode(os.urandom(_KEY_SIZE)).decode()


def key_id_in(box: bytes) -> str:
    return box[:_ID_SIZE].hex()


class _Keys(NamedTuple):
    ciphers: dict[bytes, Any]  # by id
    first_id: bytes
    first: bytes


class Keyring:
    """A box is a key's id, a nonce, and the data under AES-256-GCM."""

    def __init__(self, source: KeySource | None, encrypts: bool) -> None:
        """Raises `ValueError` for a key that is not one. A function is first called when needed."""
        self.has_keys = bool(source)
        self.encrypts = encrypts and self.has_keys
        self._fetch = _fetcher(source)
        self._keys = None if self._fetch else _parse(source or ())  # type: ignore[arg-type]
        self._fetch_at = 0.0 if self._fetch else inf

    @property
    def ids(self) -> list[str]:
        return [id.hex() for id in self._current().ciphers]

    def encrypt(self, data: bytes, context: bytes) -> bytes:
        """It opens only with the same `context`, so it cannot be moved to another task."""
        ciphers, id, _ = self._current()
        nonce = os.urandom(_NONCE_SIZE)
        return b"".join((id, nonce, ciphers[id].encrypt(nonce, data, context)))

    def decrypt(self, box: bytes, context: bytes) -> bytes | None:
        """None if its key is not here, or if it has been changed."""
        try:
            cipher, start = self._current().ciphers[box[:_ID_SIZE]], _ID_SIZE + _NONCE_SIZE
            return cipher.decrypt(box[_ID_SIZE:start], box[start:], context)  # type: ignore[no-any-return]
        except Exception:
            return None

    def is_current(self, box: bytes) -> bool:
        return box.startswith(self._current().first_id)

    def token(self, text: str) -> str:
        """Stands for a text where equal ones should meet, and shows nothing of it."""
        return hmac.digest(self._current().first, text.encode(errors="replace"), "sha256").hex()

    def _current(self) -> _Keys:
        if not self._keys:
            self._keys = self._fetched()
        elif self._fetch and time.monotonic() >= self._fetch_at:
            self._fetch_at = time.monotonic() + _FETCH_INTERVAL
            with suppress(RuntimeError):  # the interpreter is exiting
                threading.Thread(
                    target=self._refresh, name="kafka-retry-keyring", daemon=True
                ).start()
        return self._keys

    def _fetched(self) -> _Keys:
        assert self._fetch
        try:
            keys = _parse(self._fetch())
        except Exception as error:  # whose text may quote a key
            why = error if isinstance(error, _BadKey | OSError) else type(error).__name__
            raise Unavailable(f"the encryption keys cannot be fetched: {why}") from None
        if not keys.ciphers:
            raise Unavailable("the source of encryption_keys gave none")
        self._fetch_at = time.monotonic() + _FETCH_INTERVAL
        return keys

    def _refresh(self) -> None:
        try:
            self._keys = self._fetched()
        except Unavailable as error:
            log.warning("the last keys stay in use, since %s", error)


class _BadKey(ValueError):
    pass


def _fetcher(source: KeySource | None) -> Callable[[], KeyTexts] | None:
    if not isinstance(source, str) or ":" not in source:
        return source if callable(source) else None
    if source.startswith("file:"):
        return partial(Path(source.removeprefix("file:")).read_text, encoding="utf-8-sig")
    return lambda: resolve_name(source)()  # late, since its module may be the one that has the app


def _parse(texts: KeyTexts) -> _Keys:
    parts = list(
        filter(None, re.split(r"[,\s]+", texts if isinstance(texts, str) else ",".join(texts)))
    )
    if not parts:
        return _Keys({}, b"", b"")
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    keys = {}
    for number, part in enumerate(parts, 1):
        if not re.fullmatch(r"[A-Za-z0-9+/_-]{43}=?", part):
            raise _BadKey(f"key {number} is not 32 bytes in base64; use `kafka-retry keys new`")
        key = base64.b64decode(part.rstrip("=").translate(_FROM_URL_SAFE), padded=False)
        keys[sha256(key).digest()[:_ID_SIZE]] = key
    first_id, first = next(iter(keys.items()))
    return _Keys(
        {id: AESGCM(key) for id, key in keys.items()}, first_id, sha256(b"token" + first).digest()
    )
