"""Events as a producer with no keys writes them."""

from functools import partial

from kafka_retry.keyring import Keyring
from kafka_retry.wire import codec

encode = partial(codec.encode, keyring=Keyring(None, False))
