"""The decorated function: it runs here and now, and a matching failure becomes a task."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from kafka_retry.calling.call import Call
from kafka_retry.calling.nesting import Frame, store
from kafka_retry.calling.sender import Sender, off_loop
from kafka_retry.calling.submit import Submitter
from kafka_retry.handlers.attempt import run, run_async
from kafka_retry.handlers.handler import Handler


def decorate(sender: Sender, handler: Handler, suppress: bool) -> Callable[..., Any]:
    """A real function, so that frameworks which inspect it see the original's kind and hints."""
    switched_off = Frame("", handler.name, 1, False, "")  # its dependencies are still supplied

    def plain(*args: Any, **kwargs: Any) -> Any:
        if sender.live.unstarted:
            sender.live.start()
        if not handler.enabled:
            return run(handler, switched_off, args, kwargs)
        call = Call(sender, handler, args, kwargs)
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
                    sender.sleep(pause)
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

    async def asynchronous(*args: Any, **kwargs: Any) -> Any:
        if sender.live.unstarted:
            sender.live.start()
        if not handler.enabled:
            return await run_async(handler, switched_off, args, kwargs)
        call = Call(sender, handler, args, kwargs)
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
                    await sender.sleep_async(pause)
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

    decorated = wraps(handler.signature.function)(asynchronous if handler.is_async else plain)
    submitter: Submitter[...] = Submitter(sender, handler)
    for method in "submit", "asubmit", "batch", "options":
        setattr(decorated, method, getattr(submitter, method))
    return decorated
