"""Keeps the event loop that all `async` handlers share going, whatever one of them does.

asyncio lets `SystemExit` and `KeyboardInterrupt` out of any task, and they stop its loop.
"""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any

from kafka_retry.calling.nesting import Frame
from kafka_retry.core.attempt import running
from kafka_retry.observe.logs import log


class OwnLoop:
    """On a thread of its own, which starts it again each time that something stops it."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="kafka-retry-async", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join(1)  # for its connections to close

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            while not self._closing:
                try:
                    runner.get_loop().run_forever()
                except (SystemExit, KeyboardInterrupt) as error:
                    log.warning("a task on the event loop raised %s", type(error).__name__)


class BorrowedLoop:
    """The service's own, which we cannot start again. So a task that an attempt creates on it
    fails with an ordinary error where it would have exited."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._theirs: Any = loop.get_task_factory()
        loop.set_task_factory(self._create)

    def close(self) -> None:
        if self.loop.get_task_factory() == self._create:
            self.loop.set_task_factory(self._theirs)

    def _create(self, loop: Any, coroutine: Any, **options: Any) -> Any:
        attempt = running.get()
        is_ours = isinstance(attempt, Frame) and attempt.outermost().in_worker
        guarded = _without_exit(coroutine) if is_ours else coroutine
        if self._theirs:
            task = self._theirs(loop, guarded, **options)
        else:
            task = asyncio.Task(guarded, loop=loop, **options)
        if guarded is not coroutine:  # which is never awaited if the task is cancelled at once
            task.add_done_callback(lambda _: coroutine.close())
        return task


async def _without_exit(coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await coroutine
    except SystemExit as error:
        raise RuntimeError(f"a task called sys.exit({error.code!r})") from error
