"""The decorated function: it runs here and now, and a matching failure becomes a task."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from kafka_retry.calling.call import Call
from kafka_retry.calling.nesting import store
from kafka_retry.calling.sender import Sender, off_loop
from kafka_retry.calling.submit import Submitter
from kafka_retry.handlers.attempt import run, run_async
from kafka_retry.handlers.handler import Handler
from kafka_retry.handlers.signature import Args, Kwargs


def decorate(sender: Sender, handler: Handler, suppress: bool) -> Callable[..., Any]:
    """A real function, so that frameworks which inspect it see the original's kind and hints."""

    def plain(args: Args, kwargs: Kwargs, task_id: str | None) -> Any:
        sender.live.start()
        if handler.unique and (tick := sender.pause_before_unique_call()):
            sender.clock.sleep(tick)
        call = Call(sender, handler, args, kwargs, task_id)
        if handler.is_leased:
            call.take_lease()
        with call:
            call.open_span()
            while True:
                try:
                    pause = call.returned(run(handler, call, call.args, call.kwargs))
                except BaseException as error:
                    pause = call.raised(error)
                if pause is None:
                    break
                try:
                    sender.clock.sleep(pause)
                except BaseException as error:
                    call.interrupted(error)
                    break
                call.again()
        if call.must_wait_for_last_words():
            call.last_words()
        if failures := call.finish(suppress):
            store(failures)
            del failures  # whose errors hold this frame, which would make a cycle
        return call.result()

    async def asynchronous(args: Args, kwargs: Kwargs, task_id: str | None) -> Any:
        sender.live.start()
        if handler.unique and (tick := sender.pause_before_unique_call()):
            await sender.clock.sleep_async(tick)
        call = Call(sender, handler, args, kwargs, task_id)
        if handler.is_leased:
            await off_loop(call.take_lease)
        with call:
            call.open_span()
            while True:
                try:
                    pause = call.returned(await run_async(handler, call, call.args, call.kwargs))
                except BaseException as error:
                    pause = call.raised(error)
                if pause is None:
                    break
                try:
                    await sender.clock.sleep_async(pause)
                except BaseException as error:
                    call.interrupted(error)
                    break
                call.again()
        if call.must_wait_for_last_words():
            await off_loop(call.last_words)
        if failures := call.finish(suppress):
            await off_loop(store, failures)
            del failures
        return call.result()

    def call_plain(*args: Any, **kwargs: Any) -> Any:
        return plain(args, kwargs, None)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await asynchronous(args, kwargs, None)

    decorated = wraps(handler.signature.function)(call_async if handler.is_async else call_plain)
    call = asynchronous if handler.is_async else plain
    submitter: Submitter[..., Any] = Submitter(sender, handler, call)
    for method in "submit", "asubmit", "batch", "options":
        setattr(decorated, method, getattr(submitter, method))
    return decorated
