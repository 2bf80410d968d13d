"""The `it` fixture: one test for plain and `async` handlers, in the helper and on real Kafka."""

import asyncio
import functools
import inspect

import pytest

from kafka_retry.keyring import new_key
from kafka_retry.wire.codec import decode
from tests.support.waiting import until


class Pipeline:
    """One app, with handlers of one kind, on one back end."""

    def __init__(self, app, is_async, run, history):
        self.app, self.is_async, self.run, self.history = app, is_async, run, history

    def kind(self, function):
        if not self.is_async:
            return function

        @functools.wraps(function)
        async def asynchronous(*args, **kwargs):
            return function(*args, **kwargs)

        return asynchronous

    def retry(self, name="h", **options):
        options.setdefault("rule", "0s,0s")
        return lambda function: self.app.retry(name, **options)(self.kind(function))

    def call(self, function, *args, **kwargs):
        result = function(*args, **kwargs)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    def story(self):
        """Run everything, and return each event's outcome, or its kind if it has none."""
        self.run()
        events = {(e["task_id"], e["event_id"]): e for e in self.history()}.values()
        ordered = sorted(events, key=lambda event: (event["attempt"], not event["outcome"]))
        return [
            event["outcome"] or event["kind"]
            for event in ordered
            if event["kind"] not in ("submitted", "running")
        ]


@pytest.fixture(params=["helper-plain", "helper-async", "kafka-plain", "kafka-async"])
def it(request):
    is_async = request.param.endswith("async")
    if request.param.startswith("helper"):
        app, harness = request.getfixturevalue("app"), request.getfixturevalue("harness")
        log = harness._cluster.logs[app.settings.topics.history, 0]
        history = lambda: [decode(record.value()) for record in log]  # noqa: E731
        return Pipeline(app, is_async, lambda: harness.advance("1m"), history)
    live = request.getfixturevalue("live")
    live.given |= {"tiers": "1s", "partitions": 1, "encryption_keys": new_key()}
    live.create_topics()

    def run():
        live.app._runtime.sender.publisher.close()
        with live.app.worker():
            until(live.settled)

    return Pipeline(live.app, is_async, run, live.history)
