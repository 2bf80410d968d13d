"""`worker --processes` and `--reload`: a parent that keeps its children running.

It never imports the app, so no handler can take it down.
"""

import atexit
import os
import signal
import threading
import time
from collections.abc import Hashable
from math import inf

from prometheus_client import CollectorRegistry

from kafka_retry.cli.child import Child
from kafka_retry.cli.process import observe
from kafka_retry.core.errors import ConfigError
from kafka_retry.observe.logs import log, setup_logging
from kafka_retry.observe.server import Probes
from kafka_retry.observe.sums import Sums
from kafka_retry.settings import Settings
from kafka_retry.wire.ids import new_id

_TURN = 0.05
_PROBE_INTERVAL = 1.0
_STOP_MARGIN = 15.0  # beyond a child's own deadline, for one that cannot even exit
_SHORT_LIFE = 5.0
_LONGEST_PAUSE = 10.0


def process_count(text: str) -> int:
    if text == "auto":
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
    if not (text.isdecimal() and len(text) < 4 and int(text)):
        raise ConfigError(f"--processes takes auto, or a number from 1 to 999, not {text!r:.60}")
    return int(text)


class Supervisor:
    def __init__(self, count: int, reload: bool, log_level: str) -> None:
        self._reload, self._log_level = reload, log_level
        self._children: dict[int, Child] = {}
        self._start_at = dict.fromkeys(range(count), 0.0)
        self._pauses = dict.fromkeys(range(count), 0.0)
        self._name = new_id()
        self._crashed: set[int] = set()  # whose last child kept its seat in the groups
        self._changed = threading.Event()
        self._signals = self._status = 0
        self._has_started = self._has_failed = False

    def run(self) -> int:
        """Returns the exit status."""
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, self._on_signal)
        if self._reload:
            setup_logging(self._log_level)  # now, since no child may live to tell its settings
            _watch_files(self._changed)
        threading.Thread(target=self._probe, daemon=True).start()
        try:
            while self._children or not self._is_stopping:
                self._turn()
                time.sleep(_TURN)
        finally:
            for child in self._children.values():
                child.stop(_STOP_MARGIN)
        return self._status

    @property
    def _is_stopping(self) -> bool:
        return bool(self._signals) or self._has_failed

    def _on_signal(self, *_: object) -> None:
        self._signals += 1

    def _turn(self) -> None:
        if has_changed := self._changed.is_set():
            self._changed.clear()
            log.info("the code has changed, so the workers restart")
            self._start_at = dict.fromkeys(self._start_at, 0.0)
        for number, start_at in self._start_at.items():
            if child := self._children.get(number):
                if has_changed or self._is_stopping:
                    child.stop(_STOP_MARGIN)
                self._look_after(number, child)
            elif time.monotonic() >= start_at and not self._is_stopping:
                seat, is_replacement = f"{self._name}-{number}", number in self._crashed
                self._children[number] = Child(seat, number == 0, is_replacement)

    def _look_after(self, number: int, child: Child) -> None:
        status = child.process.poll()
        child.listen()
        if child.said and not self._has_started:
            self._has_started = True
            (registry := CollectorRegistry()).register(Sums(self._scrape))
            probes = Probes(ready=self._why_not_ready)
            observe(Settings(**child.said["settings"]), self._log_level, probes, registry)
        if status is not None:
            self._children.pop(number).close()
            self._after_exit(number, child, status)
        elif self._signals > 1 or time.monotonic() >= child.kill_at:
            child.process.kill()

    def _after_exit(self, number: int, child: Child, status: int) -> None:
        (self._crashed.add if status else self._crashed.discard)(number)
        if self._is_stopping:
            self._status = self._status or int(bool(status and child.said))
        elif child.kill_at < inf:  # it was told to stop
            self._start_at[number] = 0.0
        elif self._reload and ("refused" in child.said or not child.said):
            log.error("the worker could not start; it will try again when the code changes")
            self._start_at[number] = inf
        elif "refused" in child.said or (status > 0 and not self._has_started):
            self._has_failed, self._status = True, status  # since no restart would mend it
        else:
            is_short = time.monotonic() < child.started_at + _SHORT_LIFE
            pause = self._pauses[number] if is_short else 0.0
            self._pauses[number] = min(2 * pause + 0.25, _LONGEST_PAUSE)
            self._start_at[number] = time.monotonic() + pause
            log.error("worker %d ended with status %d; starting another", child.process.pid, status)

    def _probe(self) -> None:
        """On a thread of its own, since a child that hangs is slow to ask."""
        while True:
            time.sleep(_PROBE_INTERVAL)
            for child in [each for each in self._children.copy().values() if each.said]:
                is_well, why = child.get("/healthz")
                if why is None and time.monotonic() > child.answered_at + child.said["stuck_after"]:
                    why = "it does not answer"
                if why and not is_well and child.kill_at == inf:
                    log.error("restarting worker %d: %s", child.process.pid, why)
                    child.stop(_STOP_MARGIN)

    def _scrape(self) -> dict[Hashable, str | None]:
        return {child: child.get("/metrics")[1] for child in self._children.copy().values()}

    def _why_not_ready(self) -> str:
        ready = sum(child.get("/readyz")[0] for child in self._children.copy().values())
        count = len(self._start_at)
        return "" if ready == count else f"{ready} of {count} processes are in the group"


def _watch_files(changed: threading.Event) -> None:
    try:
        from watchfiles import PythonFilter, watch
    except ImportError:
        raise ConfigError("--reload needs the `reload` extra installed") from None

    def run() -> None:
        wanted = PythonFilter(extra_extensions=[".toml"])
        for _ in watch(".", watch_filter=wanted, stop_event=ended, raise_interrupt=False):
            changed.set()

    # A thread that is inside the library when the interpreter ends would crash it.
    ended, thread = threading.Event(), threading.Thread(target=run, daemon=True)
    thread.start()
    atexit.register(thread.join)
    atexit.register(ended.set)
