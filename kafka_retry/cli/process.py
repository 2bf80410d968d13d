"""What a long-running command does to its process: signals, garbage, logs and metrics."""

import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable

lazy from prometheus_client import REGISTRY, CollectorRegistry

lazy from kafka_retry.forks import in_forked_children
lazy from kafka_retry.observe.logs import log, setup_logging
lazy from kafka_retry.observe.server import Probes, serve_metrics
lazy from kafka_retry.settings import Settings
lazy from kafka_retry.worker.background import LEAVE_TIMEOUT


def stop_on_signal(stop: Callable[[], None], drain: float) -> None:
    """SIGTERM or Ctrl+C stops cleanly. A second one, or the deadline, ends the process."""

    def give_up(*_: object) -> None:
        os.write(2, b"error: stopped before all was committed; recent attempts may repeat\n")
        os._exit(1)

    def on_signal(*_: object) -> None:
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, give_up)
        stop()

    def watch() -> None:
        # Python's handlers wait for the main thread, which may be stuck in a call to Kafka.
        while os.read(woken, 1)[0] not in (signal.SIGTERM, signal.SIGINT):
            pass
        stop()
        threading.Event().wait(drain + LEAVE_TIMEOUT)
        if frame := sys._current_frames().get(threading.main_thread().ident or 0):
            os.write(2, f"still waiting in:\n{''.join(traceback.format_stack(frame, 4))}".encode())
        give_up()

    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    in_forked_children(_default_signals)
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, on_signal)
    threading.Thread(target=watch, name="kafka-retry-deadline", daemon=True).start()


def _default_signals() -> None:
    """A signal to a handler's child process must not stop the worker."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def collect_garbage_rarely() -> None:
    """Tasks come and go in thousands and make no cycles, so frequent collections find nothing."""
    gc.freeze()
    gc.set_threshold(20_000)


def observe(
    settings: Settings,
    log_level: str,
    probes: Probes | None = None,
    registry: CollectorRegistry | None = None,
) -> None:
    setup_logging(log_level, settings.log_format)
    if (port := settings.metrics_port) is not None:
        port = serve_metrics(settings.metrics_host, port, probes or Probes(), registry or REGISTRY)
        log.info("metrics are at http://%s:%d/metrics", settings.metrics_host, port)
