"""Callers inside real web servers, which patch the standard library or fork from C."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import pytest

from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.db.database import connect, transaction
from kafka_retry.embedded.broker import free_port
from kafka_retry.wire.codec import decode
from tests.support.waiting import until

SITE = """
from kafka_retry import RetryApp, task_of
from kafka_retry.embedded.broker import free_port

app = RetryApp()
down = RetryApp(bootstrap_servers=f"127.0.0.1:{free_port()}", publish_timeout="1m")
waiting = []

@app.retry("refresh", rule="1h")
def refresh():
    raise ConnectionError

def application(environ, start):
    start("200 OK", [])
    if environ["PATH_INFO"] == "/waiting":
        return [b"%d" % len(waiting)]
    if environ["PATH_INFO"] == "/down":
        waiting.append(True)
        down.send("refresh")
    try:
        refresh()
    except ConnectionError as error:
        return [task_of(error).encode()]
"""
AT_START = "refresh.submit()\n"
EVENTLET = """
import eventlet; eventlet.monkey_patch()
import eventlet.wsgi, sys, website
eventlet.wsgi.server(eventlet.listen(("127.0.0.1", int(sys.argv[1]))), website.application)
"""


def command(server, port):
    folder, address = Path(sys.executable).parent, f"127.0.0.1:{port}"
    gunicorn = [folder / "gunicorn", "-b", address, "-k", "gevent", "website:application"]
    uwsgi = [folder / "pyuwsgi", "--http-socket", address, "--wsgi-file", "website.py"]
    return {
        "gevent": gunicorn,
        "gevent after a fork": [*gunicorn, "--preload"],
        "eventlet": [sys.executable, "-c", EVENTLET, str(port)],
        "uwsgi": [*uwsgi, "--master", "--processes", "2", "--enable-threads"],
    }[server]


def serve(live, server):
    (live.folder / "website.py").write_text(SITE + AT_START)
    port = free_port()
    process = live.spawn(*command(server, port))

    def get(path, timeout=30):
        with (
            suppress(OSError),
            urlopen(f"http://127.0.0.1:{port}{path}", timeout=timeout) as answer,
        ):
            return answer.read().decode()

    until(lambda: get("/waiting"), explain=lambda: process.log)
    return get


@pytest.mark.parametrize("server", ["gevent", "gevent after a fork", "eventlet", "uwsgi"])
def test_every_request_stores_its_own_task(live, server):
    get = serve(live, server)
    with ThreadPoolExecutor(8) as pool:
        ids = list(pool.map(get, ["/"] * 40))
    stored = [decode(record.value())["task_id"] for record in live.records(live.topics.tiers[-1])]
    assert sorted(stored) == sorted(set(ids)) and len(stored) == 40


def test_no_write_is_under_way_at_a_fork(live):
    """Its thread might hold the resolver's lock, which the child could then never take."""
    script = """
import os
from kafka_retry import RetryApp
app = RetryApp()
app.send("refresh")
os.fork()
os._exit(0)
"""
    assert live.spawn(sys.executable, "-c", script).wait() == 0
    assert live.writes(live.topics.history) == 1


@pytest.mark.parametrize("server", ["gevent", "eventlet"])
def test_a_request_that_waits_for_kafka_blocks_no_other(live, server):
    get = serve(live, server)
    assert get("/down", timeout=0.5) is None
    until(lambda: get("/waiting") == "1")
    assert get("/")


@pytest.mark.parametrize(
    ("server", "scheme", "query"),
    [
        ("postgresql", "postgres", "sslmode=disable&pgbouncer=true"),
        ("postgresql", "postgresql+asyncpg", "ssl=prefer"),
        ("mariadb", "mysql", "ssl-mode=PREFERRED"),
        ("mariadb", "mysql+aiomysql", "ssl-mode=DISABLED"),
    ],
)
def test_database_urls_work_as_providers_print_them(request, server, scheme, query):
    base = f"{scheme}://{request.getfixturevalue(server).new_database().partition('://')[2]}"
    with transaction(connect(f"{base}?{query}")) as connection:
        assert connection.exec_driver_sql("SELECT 1").scalar() == 1
    with pytest.raises(Unavailable, match="SSL"), transaction(connect(f"{base}?ssl-mode=REQUIRED")):
        pass  # this server has no TLS, and is not spoken to without it
    with pytest.raises(ConfigError, match="not a TLS mode"):
        connect(f"{base}?ssl-mode=maybe")
