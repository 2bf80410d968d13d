"""`transient` against errors that the real libraries raise."""

import asyncio
import socket
import sqlite3
from urllib.request import urlopen

import aiohttp
import botocore.session
import django.db.utils
import grpc
import httpx
import psycopg
import pytest
import redis
import requests
from botocore.config import Config
from sqlalchemy import create_engine, text

from kafka_retry import transient
from kafka_retry.embedded.broker import free_port
from tests.support.http import Endpoint


async def aiohttp_get(url, timeout=None):
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await session.get(url, timeout=aiohttp.ClientTimeout(timeout))


CLIENTS = {
    "aiohttp": lambda url: asyncio.run(aiohttp_get(url, 0.2)),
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
    patient.append(lambda url: asyncio.run(aiohttp_get(url)))
    with Endpoint(lambda request: status) as server:
        assert [is_transient(get, server.url) for get in patient] == [expected] * 4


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


def test_clients_of_a_server_that_is_down():
    port = free_port()
    assert is_transient(redis.Redis("127.0.0.1", port, retry=None).ping)
    assert is_transient(psycopg.connect, f"host=127.0.0.1 port={port}")
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        assert is_transient(channel.unary_unary("/a/b"), b"")
    assert not transient(redis.AuthenticationError())
    assert not transient(psycopg.errors.UniqueViolation())
    assert transient(psycopg.errors.DeadlockDetected())


@pytest.mark.parametrize(("code", "expected"), [("ThrottlingException", True), ("Denied", False)])
def test_aws_answers(code, expected):
    with Endpoint(lambda request: (400, {}, b'{"__type": "%s"}' % code.encode())) as server:
        client = botocore.session.get_session().create_client(
            "dynamodb",
            "here",
            endpoint_url=server.url,
            aws_access_key_id="a",
            aws_secret_access_key="b",
            config=Config(retries={"total_max_attempts": 1}, defaults_mode="legacy"),
        )
        assert is_transient(client.list_tables) == expected


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (psycopg.errors.SerializationFailure(), True),
        (psycopg.errors.DiskFull(), True),
        (psycopg.errors.ProgramLimitExceeded(), False),
    ],
)
def test_djangos_errors_go_by_their_cause(cause, expected):
    error = django.db.utils.OperationalError()
    error.__cause__ = cause
    assert transient(error) == expected
