"""Kafka clients under gevent and eventlet, where a call that waits in C stops every request."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

_SHORTEST_NAP, _LONGEST_NAP = 0.0002, 0.02
# These wait for the network, and cannot be asked to return at once.
_BLOCKING = "list_topics", "get_watermark_offsets", "committed", "close"


def real_threads() -> Callable[[Callable[[], Any]], Any] | None:
    """If this process is patched, the way to run a function on a thread of the system's."""
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if gevent and gevent.is_module_patched("time"):
        return _on_gevents_pool
    if eventlet and eventlet.is_monkey_patched("time"):
        return _on_eventlets_pool
    return None


class GreenClient:
    """A producer, consumer or admin client that lets other greenlets run while it waits.

    Polling stays on the caller's own thread, because its callbacks release patched locks.
    """

    def __init__(self, make: Callable[[], Any], run: Callable[[Callable[[], Any]], Any]) -> None:
        self._run = run
        self._client = self._off_the_hub(make)  # which can wait for an OAuth token

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._client, name)
        return partial(self._off_the_hub, method) if name in _BLOCKING else method

    def __len__(self) -> int:
        return len(self._client)

    def poll(self, timeout: float) -> Any:
        return _nap_until(partial(self._client.poll, 0), timeout)

    def consume(self, count: int, timeout: float) -> Any:
        return _nap_until(partial(self._client.consume, count, 0), timeout, _LONGEST_NAP)

    def flush(self, timeout: float) -> int:
        _nap_until(lambda: not self._client.flush(0), timeout)
        return len(self._client)

    def _off_the_hub(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        def call() -> tuple[Any, Exception | None]:
            try:
                return method(*args, **kwargs), None
            except Exception as error:  # which the pool would print as a crash
                return None, error

        result, error = self._run(call)
        if error:
            raise error
        return result


def result_of[T](answer: Future[T], timeout: float) -> T:
    """An admin client's answer. It comes on a real thread, which cannot wake a patched lock."""
    if real_threads():
        answered: list[object] = []
        answer.add_done_callback(answered.append)
        _nap_until(answered.copy, timeout)
    return answer.result()


def _nap_until[T](attempt: Callable[[], T], timeout: float, nap: float = _SHORTEST_NAP) -> T:
    deadline = time.monotonic() + timeout
    while not (result := attempt()) and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(nap, left))
        nap = min(1.5 * nap, _LONGEST_NAP)
    return result


def _on_gevents_pool(function: Callable[[], Any]) -> Any:
    """A pool of its own, since gevent looks up host names on the hub's."""
    from gevent.threadpool import ThreadPool

    pool = ThreadPool(1)
    try:
        return pool.apply(function)
    finally:
        pool.kill()


def _on_eventlets_pool(function: Callable[[], Any]) -> Any:
    from eventlet import tpool

    return tpool.execute(function)
