"""Secret keys in the tables. A card number's plain digest can be reversed, so there it is an HMAC.

The HMAC's own key never changes, or old rows could not be found. It is kept in the database,
encrypted.
"""

import hmac
import os
from collections.abc import Callable

from sqlalchemy import Connection, Engine, select

from kafka_retry.core.errors import Unavailable
from kafka_retry.core.keys import SECRET
from kafka_retry.db.database import transaction
from kafka_retry.db.tables import blinding
from kafka_retry.db.upsert import replace_all
from kafka_retry.keyring import key_id_in
from kafka_retry.settings import Settings

Blind = Callable[[str], str]  # from a task's key to its column


def blinder(engine: Engine, settings: Settings) -> Blind:
    """For a writer. It makes the HMAC's key, or moves it to the present encryption key."""
    keyring, context = settings.keyring, settings.namespace.encode()
    if not keyring.encrypts:
        return str
    with transaction(engine) as connection:
        new = settings.namespace, keyring.encrypt(os.urandom(32), context)
        replace_all(connection, blinding, [new], lock_only=True)
        secret = _open(box := box_of(connection, settings.namespace) or b"", settings)
        if not keyring.is_current(box):
            replace_all(
                connection, blinding, [(settings.namespace, keyring.encrypt(secret, context))]
            )
    return _blind(secret)


def spellings_in(connection: Connection, settings: Settings, keys: set[str]) -> set[str]:
    """For a reader: those keys, and what they are in this database."""
    if not (settings.keyring.has_keys and (box := box_of(connection, settings.namespace))):
        return keys
    return keys | set(map(_blind(_open(box, settings)), keys))


def box_of(connection: Connection, namespace: str) -> bytes | None:
    query = select(blinding.c.box).where(blinding.c.namespace == namespace)
    box: bytes | None = connection.scalar(query)
    return box


def _open(box: bytes, settings: Settings) -> bytes:
    if not (secret := settings.keyring.decrypt(box, settings.namespace.encode())):
        raise Unavailable(f"the database's secret keys need the encryption key {key_id_in(box)}")
    return secret


def _blind(secret: bytes) -> Blind:
    def blind(key: str) -> str:
        is_secret = key.startswith(SECRET)
        return f"hmac:{hmac.digest(secret, key.encode(), 'sha256').hex()}" if is_secret else key

    return blind
