"""A worker on a thread of an existing service."""

import asyncio
import atexit
import threading
from collections.abc import Callable
from functools import partial
from typing import Self

from kafka_retry.core.errors import Unavailable
from kafka_retry.observe.logs import log
from kafka_retry.worker.loop import Worker

# Leaving the group takes no timeout, and blocks while the broker is down.
LEAVE_TIMEOUT = 8.0
_RECONNECT_PAUSE = 2.0

Loop = asyncio.AbstractEventLoop | None


class BackgroundWorker:
    """Starting never waits for Kafka, so an outage cannot keep the service from starting."""

    def __init__(self, workers: Callable[[], Callable[[Loop], Worker]]) -> None:
        """`workers` is called at the start, and gives a maker of workers with the settings then."""
        self._workers = workers
        self._stopped = threading.Event()
        self._failure: Exception | None = None

    def start(self, loop: Loop = None) -> Self:
        """`async` handlers run on `loop` if there is one, so they can share its connections."""
        self._new_worker = partial(self._workers(), loop)
        self._worker = self._new_worker()
        self._thread = threading.Thread(target=self._serve, name="kafka-retry-worker", daemon=True)
        self._thread.start()
        atexit.register(self.stop)
        return self

    def stop(self) -> None:
        """Drain and leave the group. Raises the error that ended the worker early, if one did."""
        atexit.unregister(self.stop)
        self._stopped.set()
        self._worker.stop()
        self._thread.join(self._worker.settings.drain + LEAVE_TIMEOUT)
        if self._failure:
            raise self._failure

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        return self.start(asyncio.get_running_loop())

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.stop)

    def _serve(self) -> None:
        while not self._stopped.is_set():
            try:
                self._worker.run()
            except Unavailable as error:
                log.warning("the worker will try again: %s", error)
                if not self._stopped.wait(_RECONNECT_PAUSE):
                    self._worker = self._new_worker()
            except Exception as error:
                log.exception("the worker has stopped")
                self._failure = error
                return
