"""Breaks the product on purpose, to show that the checker of the same name can fail."""

import time
from functools import cache

from kafka_retry.core import offsets, rules
from kafka_retry.wire.ids import new_id
from kafka_retry.worker.engine import engine, outbound, outcomes, queues, quota, source


def _wrap(owner, name, change):
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments: change(original(*arguments), *arguments))


def never_lost():
    """Some retries are never written."""
    _wrap(outbound, "writes_for", lambda writes, e, *_: writes[-1:] if "7" in e["key"] else writes)


def never_early():
    _wrap(rules.Intervals, "due", lambda due, *_: due - 0.2)


def never_blocked():
    """One handler's full queue stops the reading for all, for eight seconds."""
    full_since = cache(time.monotonic)

    def has_room(has_room, self):
        return has_room and not (self.queues.full and time.monotonic() < full_since() + 8)

    _wrap(engine.Engine, "has_room", has_room)


def rarely_twice():
    """Commits say that nothing was done."""
    offsets.Offsets.commit = lambda _: offsets.Commit(0)


def one_task():
    _wrap(outcomes, "decide", lambda event, *_: event | {"task_id": new_id()})


def on_record():
    """Failed attempts are left out of history."""
    _wrap(outbound, "writes_for", lambda writes, *_: writes[:1])


def bounded():
    quota._BYTES = queues._QUEUED_TASKS = 10**12


def in_order():
    """A record that fails does not block its key."""
    source.Source._is_ordered = lambda *_: False
