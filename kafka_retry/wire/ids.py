"""Task and event ids, which are UUIDs in their text form."""

import re

import uuid_utils

from kafka_retry.forks import is_new_here

is_uuid = re.compile("[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}").fullmatch


def new_id() -> str:
    """Ordered by time, which keeps the database's indexes compact."""
    if is_new_here():  # forked children would otherwise draw the same random numbers
        uuid_utils.reseed_rng()
    return str(uuid_utils.uuid7())


def new_event_id() -> str:
    """Without the check for a fork, which costs as much again. An event's id need only differ
    from those of the same task."""
    return str(uuid_utils.uuid7())


def derived_id(*parts: object) -> str:
    """The same id for the same parts, in any process."""
    name = "/".join(map(str, parts)).encode(errors="backslashreplace").decode()
    return str(uuid_utils.uuid5(uuid_utils.NAMESPACE_URL, name))


def task_id_for(handler: str, given: str) -> str:
    """Any id that is not a UUID becomes one, together with the handler's name."""
    return given.lower() if is_uuid(given.lower()) else derived_id(handler, given)
