"""A service that makes tasks at an even pace, and notes each one that it was told of.

Usage: caller.py FIRST_ITEM PER_SECOND TOLD_FILE
"""

import os
import sys
import time
from functools import cache, partial
from itertools import count

from pydantic import SecretStr
from sqlalchemy import create_engine
from sqlalchemy.exc import OperationalError

from kafka_retry import NotScheduled, task_of
from tests.faults import app as service
from tests.faults.app import ahead, app, asynchronous, late, plain, unique
from tests.faults.work import failures_of
from tests.support.notes import write_notes

_TICK = 0.25


@cache
def _outbox():
    return create_engine(app.settings.outbox_url, connect_args={"timeout": 30})


def call(handler, item):
    try:
        handler(item)
    except ConnectionError as error:
        return task_of(error)


def in_transactions(item):
    """One commits. The other, for a negative item, rolls back and must never run."""
    with _outbox().connect() as connection:
        plain.options(within=connection).submit(-item)
        connection.rollback()
        task_id = plain.options(within=connection).submit(item)
        connection.commit()
    return task_id


_WAYS = [partial(call, handler) for handler in (plain, plain, plain, ahead, unique)]
_WAYS += [late.submit, in_transactions if app.settings.outbox_url else plain.submit]
_BATCHED = [
    *[(plain, lambda item: ())] * 3,
    *[(asynchronous, lambda item: ())] * 3,
    (unique, lambda item: ()),
    (service.secret, lambda item: [SecretStr(f"card-{item}")]),
    (service.lanes, lambda item: [f"host-{item % 7}"]),
    (service.breaker, lambda item: ()),
    (service.result, lambda item: ()),
]


def main(item, per_second, told):
    def tell(items, ids):
        write_notes(told, *(f"{i} {t}" for i, t in zip(items, ids, strict=True)))

    last, rounds = time.monotonic() - _TICK, count()
    while True:
        # A slow round makes the next one larger, so the pace does not depend on the latency.
        began = time.monotonic()
        items = range(item, item := item + max(round(per_second * min(began - last, 3)), 10))
        direct, last = items[:3], began
        handler, more = _BATCHED[next(rounds) % len(_BATCHED)]
        try:
            for called in filter(failures_of, direct):
                tell([called], [_WAYS[called % len(_WAYS)](called)])
            with handler.batch() as batch:
                ids = [batch.submit(each, *more(each)) for each in items[3:]]
            tell(items[3:], ids)
        except (NotScheduled, OperationalError) as error:
            print(f"not told: {type(error).__name__}: {error}", flush=True)
        time.sleep(max(began + _TICK - time.monotonic(), 0))


main(int(sys.argv[1]), int(sys.argv[2]), os.open(sys.argv[3], os.O_WRONLY | os.O_APPEND))
