"""Commands for a developer's own machine: `broker` and `demo`."""

import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from kafka_retry.core.errors import Unavailable
lazy from kafka_retry.demo.tour import run
lazy from kafka_retry.embedded import EmbeddedKafka


def broker(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 9092,
    folder: Annotated[Path, typer.Option(help="Where its data is kept.")] = Path(".kafka-retry"),
) -> None:
    """Run a real Apache Kafka broker on loopback, for development."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with suppress(KeyboardInterrupt), EmbeddedKafka(folder, port=port) as kafka:
        typer.echo(f"Kafka is ready at {kafka.bootstrap_servers}, with its data in {folder}")
        while all(node.running for node in kafka.nodes):
            time.sleep(0.2)
        raise Unavailable(f"Kafka has stopped; its log is under {folder}")


def demo(
    stay: Annotated[bool, typer.Option("--stay", help="Keep the dashboard open.")] = False,
) -> None:
    """Watch calls fail, retry, die and be replayed, on a real broker."""
    run(stay)
