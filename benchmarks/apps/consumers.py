"""Consumers of a topic of JSON: `app` is ours, and the peers run as `python -m ... NAME`."""

import asyncio
import os
import sys
import time

from benchmarks.models import Note, Order
from benchmarks.stamps import Load, Stamps

load = Load.from_environment()
stamps = Stamps(load)
Model = Order if load.real else Note
SERVERS = os.environ["KAFKA_RETRY_BOOTSTRAP_SERVERS"]


def handle(record: Model) -> None:
    fails = stamps.must_fail(record.id)
    if load.sleep:
        time.sleep(load.sleep)
    if fails:
        raise ConnectionError("down")


async def handle_async(record: Model) -> None:
    fails = stamps.must_fail(record.id)
    if load.sleep:
        await asyncio.sleep(load.sleep)
    if fails:
        raise ConnectionError("down")


def ours():
    from kafka_retry import RetryApp

    app, rule = RetryApp(), ",".join([f"{load.delay}s"] * 5)
    app.consume("work", topic=load.topic, rule=rule)(handle if load.threads else handle_async)
    return app


def quix_streams():
    from quixstreams import Application

    app = Application(
        SERVERS, consumer_group=load.topic, auto_offset_reset="earliest", loglevel=None
    )
    app.dataframe(app.topic(load.topic)).update(lambda value: handle(Model.model_validate(value)))
    app.run()


def faststream():
    """On aiokafka, which is the faster of its two clients."""
    from faststream import FastStream
    from faststream.kafka import KafkaBroker

    broker = KafkaBroker(SERVERS, logger=None)
    broker.subscriber(load.topic, group_id=load.topic, auto_offset_reset="earliest")(handle_async)
    asyncio.run(FastStream(broker, logger=None).run())


if __name__ == "__main__":
    globals()[sys.argv[1]]()
else:
    app = ours()
