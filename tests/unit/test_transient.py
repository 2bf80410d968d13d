"""`transient` against errors that the real libraries raise."""

import socket
import sqlite3
from urllib.request import urlopen

import httpx
import pytest
import requests
from sqlalchemy import create_engine, text

from kafka_retry import transient
from kafka_retry.embedded.broker import free_port
from tests.support.http import Endpoint

CLIENTS = {
    "urllib": lambda url: urlopen(url, timeout=0.2),
    "requests": lambda url: requests.get(url, timeout=0.2).raise_for_status(),
    "httpx": lambda url: httpx.get(url, timeout=0.2).raise_for_status(),
}


def is_transient(action, *arguments):
    with pytest.raises(Exception) as caught:
        action(*arguments)
    return transient(caught.value)


@pytest.mark.parametrize("client", CLIENTS)
def test_http_clients(client):
    get = CLIENTS[client]
    assert is_transient(get, f"http://127.0.0.1:{free_port()}")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert is_transient(get, f"http://127.0.0.1:{silent.getsockname()[1]}")
    assert not is_transient(get, "nonsense://")


@pytest.mark.parametrize(
    ("status", "expected"), [(429, True), (503, True), (404, False), (501, False)]
)
def test_statuses(status, expected):
    patient = [urlopen, *(lambda u, c=c: c.get(u).raise_for_status() for c in (requests, httpx))]
    with Endpoint(lambda request: status) as server:
        assert [is_transient(get, server.url) for get in patient] == [expected] * 3


@pytest.mark.parametrize("driver", ["postgresql+psycopg", "mysql+pymysql"])
def test_a_database_that_is_down(driver):
    assert is_transient(create_engine(f"{driver}://user@127.0.0.1:{free_port()}/name").connect)


def test_a_locked_database_but_not_a_wrong_query(tmp_path):
    holder = sqlite3.connect(tmp_path / "db", isolation_level=None)
    with create_engine(f"sqlite:///{tmp_path}/db?timeout=0").connect() as connection:
        assert not is_transient(connection.execute, text("SELECT * FROM nowhere"))
        holder.execute("BEGIN EXCLUSIVE")
        assert is_transient(connection.execute, text("CREATE TABLE t (a)"))
    holder.close()


def test_groups_and_plain_bugs():
    assert transient(ExceptionGroup("", [TimeoutError(), ConnectionResetError()]))
    assert not transient(ExceptionGroup("", [TimeoutError(), KeyError()]))
    assert not transient(FileNotFoundError())
