"""Everything that a fork changes. A child inherits its parent's objects, but none of its threads.

Servers such as uWSGI fork from C, where Python's fork hooks do not run. So a fork is noticed by
the process id, at the moment when something is used.
"""

import atexit
import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any


class _Process:
    def __init__(self) -> None:
        self.values: dict[object, Any] = {}
        self.locks: dict[object, threading.Lock] = {}
        self.closers: dict[object, Callable[[Any], None]] = {}
        self.exiting = False
        self.before_fork: list[weakref.WeakMethod[Callable[[], None]]] = []
        # Never freed: destroying an inherited Kafka client waits for threads that are not there.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))


_processes: dict[int, _Process] = {}
_this_thread = threading.local()


def _this_process() -> _Process:
    return _processes.get(pid := os.getpid()) or _processes.setdefault(pid, _Process())


class PerProcess[T]:
    """A value that each process makes for itself on first use, and closes when it exits."""

    def __init__(self, make: Callable[[], T], close: Callable[[T], None] | None = None) -> None:
        self._make, self._close, self._key = make, close, object()

    def get(self) -> T:
        process, key = _this_process(), self._key
        if (value := process.values.get(key)) is None:
            # The lock is made this late because gevent may patch `threading` after the fork.
            with process.locks.setdefault(key, threading.Lock()):
                if (value := process.values.get(key)) is None:
                    value = process.values[key] = self._make()
                    if self._close:
                        process.closers[key] = self._close
        return value

    def is_made(self) -> bool:
        return self._key in _this_process().values

    def forget(self) -> None:
        """Drop the value without closing it. The next `get` makes another."""
        process = _this_process()
        for table in process.values, process.closers, process.locks:
            table.pop(self._key, None)

    def close(self) -> None:
        _close(self._key)

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self.close()


def is_new_here() -> bool:
    """True once on each thread of each process, for libraries that keep state by thread."""
    if getattr(_this_thread, "pid", None) == (pid := os.getpid()):
        return False
    _this_thread.pid = pid
    return True


def may_start_threads() -> bool:
    """Not at exit, and not in uWSGI's master: if a thread had the interpreter's lock while that
    forked, the child would wait for the lock for ever."""
    worker_id = getattr(sys.modules.get("uwsgi"), "worker_id", None)
    return not _this_process().exiting and (worker_id is None or bool(worker_id()))


def in_forked_children(callback: Callable[[], object]) -> None:
    """Run this in each child that Python itself forks."""
    os.register_at_fork(after_in_child=callback)


def before_forks(method: Callable[[], None]) -> None:
    """Run this before each fork that Python itself makes here, while its object lives."""
    methods = _this_process().before_fork
    methods[:] = [*(each for each in methods if each()), weakref.WeakMethod(method)]


def _prepare_fork() -> None:
    for reference in _this_process().before_fork:
        if method := reference():
            method()


def _close(key: object) -> None:
    process = _this_process()
    process.locks.pop(key, None)
    value, close = process.values.pop(key, None), process.closers.pop(key, None)
    if close and value is not None:
        close(value)


def _close_all() -> None:
    process = _this_process()
    process.exiting = True
    while process.closers:  # closing one may open another
        _close(next(iter(process.closers)))


atexit.register(_close_all)
os.register_at_fork(before=_prepare_fork)
in_forked_children(_processes.clear)  # a child may be given the id of an ancestor that has exited
