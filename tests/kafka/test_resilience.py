"""Nothing that one handler or thread does takes the rest of the worker with it."""

import asyncio
import sys
import threading

import pytest

from kafka_retry import Unavailable
from kafka_retry.kafka import control
from kafka_retry.operate import config
from kafka_retry.worker.loop import Worker
from tests.support.waiting import until


async def exit_in_a_child():
    async def child():
        sys.exit(3)

    await asyncio.gather(child())


async def exit_in_a_callback():
    asyncio.get_running_loop().call_soon(sys.exit)


async def stop_the_loop():
    asyncio.get_running_loop().stop()


def declare(live, mischief):
    ended, done = [], threading.Event()

    @live.app.retry("bad", rule="none")
    async def bad():
        try:
            await mischief()
        finally:
            done.set()

    @live.app.retry("good", rule="none")
    async def good(name: str):
        await asyncio.to_thread(done.wait)
        ended.append(name)

    good.submit("beside it"), bad.submit(), good.options(delay="2s").submit("after it")
    return ended


@pytest.mark.parametrize("mischief", [exit_in_a_child, exit_in_a_callback, stop_the_loop])
def test_no_handler_ends_the_event_loop(live, mischief):
    ended = declare(live, mischief)
    with live.app.worker():
        until(lambda: len(ended) == 2)


def test_no_handler_ends_the_services_own_event_loop(live):
    ended = declare(live, exit_in_a_child)

    async def service():
        async with live.app.worker():
            await asyncio.to_thread(until, lambda: len(ended) == 2)
        return asyncio.get_running_loop().get_task_factory()

    assert asyncio.run(service()) is None
    assert [event["handler"] for event in live.dead()] == ["bad"]


@pytest.mark.parametrize("failures", [2, 1000])
def test_the_control_follower_recovers_or_stops_the_worker(live, monkeypatch, failures):
    follow, left = control.Follower._follow, iter(range(failures))

    def failing(self, consumer):
        if next(left, None) is not None:
            raise RuntimeError("no token")
        follow(self, consumer)

    monkeypatch.setattr(control.Follower, "_follow", failing)
    live.app.retry("h")(lambda: None)
    worker = Worker(live.app.settings, live.app._runtime.handlers)
    if failures > 2:
        with pytest.raises(Unavailable, match="cannot be followed"):
            worker.run()
        return
    (thread := threading.Thread(target=worker.run)).start()
    until(lambda: not worker.probes.ready())
    config.pause(live.app.settings, "h")
    until(lambda: worker._engine.control.is_paused("h", ""))
    worker.stop()
    thread.join()


def test_configure_keeps_live_settings_and_leaves_a_running_worker_alone(live):
    ran = []
    function = live.app.retry("h", suppress=True)(lambda: ran.append(1) or 1 / 0)
    handler = live.app._runtime.handlers["h"]
    live.create_topics()
    config.set_values(live.app.settings, "h", {"timeout": "7s"})
    live.app.configure(rule="0s,0s")
    with live.app.worker():
        live.app._runtime.sender.live.start()
        until(lambda: handler.in_force.policy.timeout == 7)
        live.app.configure(rule="none")
        assert (handler.in_force.policy.timeout, handler.in_force.policy.rule.retries) == (7, 0)
        function.submit()
        until(live.dead)
    assert len(ran) == 3


def test_run_due_runs_all_that_is_due_at_the_handlers_rate(live):
    with live.app.retry("h", rate="10/s")(lambda: None).batch() as batch:
        for _ in range(40):
            batch.submit()
    assert live.app.run_due() == 40
    starts = [event["started_at"] for event in live.history() if event["outcome"]]
    assert max(starts) - min(starts) > 3.8
