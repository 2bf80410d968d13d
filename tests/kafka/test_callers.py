"""Callers, on real Kafka: threads, event loops, forks, exits and outages."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client import REGISTRY

from kafka_retry import NotScheduled, RetryApp
from kafka_retry.embedded.broker import free_port
from kafka_retry.wire.codec import decode


def stored(live):
    return sorted(decode(record.value())["task_id"] for record in live.records(live.topics.inbox))


def test_threads_and_coroutines_share_one_app(live):
    function = live.app.retry("h")(lambda item: None)

    async def from_a_loop():
        async with function.batch() as batch:
            batched = [await batch.asubmit(n) for n in range(6000)]
        return [*batched, *await asyncio.gather(*map(function.asubmit, range(300)))]

    with ThreadPoolExecutor(16) as pool:
        from_threads = pool.map(function.submit, range(1000))
        ids = [*asyncio.run(from_a_loop()), *from_threads]
    assert stored(live) == sorted(set(ids)) and len(ids) == 7300


def test_forked_children_and_exit_handlers_can_submit(live):
    script = """
import atexit, gc, os, sys
gc.disable()  # so that any client left as garbage is the children's to free
atexit.register(lambda: os.write(1, f"{app.send('h')}\\n".encode()))
from kafka_retry import RetryApp
app = RetryApp()
os.write(1, f"{app.send('h')}\\n".encode())
for _ in range(3):
    if not os.fork():
        os.write(1, f"{app.send('h')}\\n".encode())
        sys.exit()
assert [os.wait()[1] for _ in range(3)] == [0, 0, 0]
"""
    process = live.spawn(sys.executable, "-W", "ignore", "-c", script)
    assert process.wait(60) == 0, process.log
    ids = process.log.split()
    assert stored(live) == sorted(set(ids)) and len(ids) == 8
    assert len(live.history()) == 8


@pytest.fixture
def unreachable(namespace):
    return RetryApp(
        namespace, bootstrap_servers=f"127.0.0.1:{free_port()}", publish_timeout="500ms"
    )


@pytest.mark.parametrize("suppress", [False, True])
def test_without_kafka_the_caller_gets_not_scheduled_from_its_error(unreachable, suppress):
    with pytest.raises(NotScheduled, match="Connection refused") as caught:
        unreachable.retry("h", suppress=suppress)(lambda: 1 / 0)()
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    labels = {"namespace": unreachable.settings.namespace, "handler": "h"}
    assert REGISTRY.get_sample_value("kafka_retry_not_scheduled_total", labels) == 1


def test_a_batch_names_what_is_unconfirmed(unreachable):
    with pytest.raises(NotScheduled) as caught, unreachable.retry("h")(lambda: 0).batch() as batch:
        ids = batch.submit(), batch.submit()
    assert caught.value.task_ids == ids


def test_waiting_for_kafka_never_blocks_the_event_loop(unreachable):
    @unreachable.retry("h")
    async def function():
        raise OSError

    async def main():
        calls = [asyncio.create_task(call) for call in (function(), function.asubmit())]
        for _ in range(10):
            await asyncio.sleep(0)
        assert not any(call.done() for call in calls)
        return await asyncio.gather(*calls, return_exceptions=True)

    assert [type(error) for error in asyncio.run(main())] == [NotScheduled] * 2


def test_a_topic_that_refuses_the_write_is_named(live):
    live.create_topics()
    live.alter(live.topics.inbox, "max.message.bytes", 100)
    with pytest.raises(NotScheduled, match=f"{live.topics.inbox}.*too large"):
        live.app.send("h")
