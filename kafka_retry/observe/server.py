"""One small HTTP server for metrics and probes."""

import threading
from collections.abc import Callable, Iterable
from socketserver import ThreadingMixIn
from typing import Any, NamedTuple
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

from prometheus_client import REGISTRY, CollectorRegistry, make_wsgi_app

from kafka_retry.core.errors import ConfigError


class Probes(NamedTuple):
    """Each gives what is wrong, or nothing."""

    live: Callable[[], str] = str
    ready: Callable[[], str] = str


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _Quiet(WSGIRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


def serve_metrics(
    host: str, port: int, probes: Probes, registry: CollectorRegistry = REGISTRY
) -> int:
    """Returns the port."""
    metrics, paths = make_wsgi_app(registry), {"/healthz": probes.live, "/readyz": probes.ready}

    def answer(environ: dict[str, Any], start: Any) -> Iterable[bytes]:
        if not (probe := paths.get(environ["PATH_INFO"])):
            return metrics(environ, start)  # type: ignore[no-any-return]
        trouble = probe()
        start("503 Service Unavailable" if trouble else "200 OK", [("Content-Type", "text/plain")])
        return [(trouble or "ok").encode()]

    try:
        server = make_server(host, port, answer, _Server, _Quiet)
    except OSError as error:
        raise ConfigError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, name="kafka-retry-metrics", daemon=True).start()
    return server.server_port
