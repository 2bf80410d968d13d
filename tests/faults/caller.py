"""A service that makes tasks at an even pace, and notes each one that it was told of.

Usage: caller.py FIRST_ITEM PER_SECOND TOLD_FILE
"""

import os
import sys
import time
from contextlib import suppress
from functools import partial

from kafka_retry import NotScheduled, task_of
from tests.faults.app import ahead, app, asynchronous, late, plain, unique
from tests.faults.work import failures_of

_TICK = 0.1


def call(handler, item):
    try:
        handler(item)
    except ConnectionError as error:
        return task_of(error)


def in_transactions(item):
    """One commits. The other, for a negative item, rolls back and must never run."""
    with app._runtime.sender.fallback.engine().connect() as connection:
        plain.options(within=connection).submit(-item)
        connection.rollback()
        task_id = plain.options(within=connection).submit(item)
        connection.commit()
    return task_id


_WAYS = [partial(call, handler) for handler in (plain, plain, plain, ahead, unique)]
_WAYS += [late.submit, in_transactions if app.settings.outbox_url else plain.submit]


def main(item, per_second, told):
    def tell(items, ids):
        os.write(told, "".join(f"{i} {t}\n" for i, t in zip(items, ids, strict=True)).encode())

    last = time.monotonic() - _TICK
    while True:
        # A slow round makes the next one larger, so the pace does not depend on the latency.
        began = time.monotonic()
        items = range(item, item := item + max(round(per_second * min(began - last, 3)), 10))
        direct, last = items[:2], began
        with suppress(NotScheduled):
            for called in filter(failures_of, direct):
                tell([called], [_WAYS[called % len(_WAYS)](called)])
            for handler, parity in (plain, 0), (asynchronous, 1):
                mine = [i for i in items if i % 2 == parity and i not in direct]
                with handler.batch() as batch:
                    ids = [batch.submit(i) for i in mine]
                tell(mine, ids)
        time.sleep(max(began + _TICK - time.monotonic(), 0))


main(int(sys.argv[1]), int(sys.argv[2]), os.open(sys.argv[3], os.O_WRONLY | os.O_APPEND))
