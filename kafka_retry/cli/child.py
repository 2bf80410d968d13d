"""One worker process under a supervisor, as each of them sees it.

They share a socket. The child says on it how it is set up, and learns from its end that the
supervisor has died.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from math import inf
from typing import Any

from kafka_retry.core.errors import ConfigError
from kafka_retry.observe.logs import setup_logging
from kafka_retry.observe.server import Probes, serve_metrics
from kafka_retry.settings import Settings

_LOOPBACK = "127.0.0.1"
_SHARED = {"namespace", "metrics_host", "metrics_port", "log_format"}
_ANSWER_TIMEOUT = 2.0


class Child:
    def __init__(self, seat: str, is_first: bool, is_replacement: bool) -> None:
        """It runs this very command, in a session of its own so that Ctrl+C reaches it once."""
        self._socket, its = socket.socketpair()
        command = [sys.executable, "-P", "-m", "kafka_retry", *sys.argv[1:]]
        with its:
            self.process = subprocess.Popen(
                [*command, "--child", seat, str(is_first), str(is_replacement), str(its.fileno())],
                pass_fds=[its.fileno()],
                start_new_session=True,
            )
        self._socket.setblocking(False)
        self._heard = b""
        self.said: dict[str, Any] = {}
        self.started_at = self.answered_at = time.monotonic()
        self.kill_at = inf

    def listen(self) -> None:
        with suppress(BlockingIOError):
            *lines, self._heard = (self._heard + self._socket.recv(65536)).split(b"\n")
            for line in lines:
                self.said |= json.loads(line)

    def get(self, path: str) -> tuple[bool, str | None]:
        """Whether all is well, and its answer if it gave one."""
        if port := self.said.get("port"):
            connection = HTTPConnection(_LOOPBACK, port, timeout=_ANSWER_TIMEOUT)
            with suppress(OSError, HTTPException), closing(connection):
                connection.request("GET", path)
                reply, self.answered_at = connection.getresponse(), time.monotonic()
                return reply.status == 200, reply.read().decode()
        return False, None

    def stop(self, margin: float) -> None:
        if self.kill_at == inf:
            self.kill_at = time.monotonic() + self.said.get("drain", 0) + margin
            self.process.terminate()

    def close(self) -> None:
        self._socket.close()


@contextmanager
def supervised(
    descriptor: int, settings: Settings, log_level: str, probes: Probes
) -> Iterator[None]:
    def say(**facts: object) -> None:
        with suppress(OSError):
            supervisor.sendall(json.dumps(facts).encode() + b"\n")

    def stop_when_orphaned() -> None:
        with suppress(OSError):
            supervisor.recv(1)
        os.kill(os.getpid(), signal.SIGTERM)

    setup_logging(log_level, settings.log_format)
    (supervisor := socket.socket(fileno=descriptor)).set_inheritable(False)
    threading.Thread(target=stop_when_orphaned, name="kafka-retry-orphan", daemon=True).start()
    say(
        port=serve_metrics(_LOOPBACK, 0, probes),
        drain=settings.drain,
        stuck_after=settings.stuck_after,
        settings=settings.model_dump(include=_SHARED),
    )
    try:
        yield
    except ConfigError:
        say(refused=True)
        raise
