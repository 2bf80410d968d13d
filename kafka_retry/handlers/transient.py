"""Which errors of well-known libraries are worth retrying. It goes by name, and imports none."""

import errno
import time
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any

from kafka_retry.core.durations import MAX_DELAY

RETRYABLE_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504})

# A package, and the name of a class anywhere in it.
_ALWAYS = {
    "builtins": {"TimeoutError", "ConnectionError"},
    "socket": {"gaierror"},
    "ssl": {"SSLEOFError", "SSLZeroReturnError"},
    "http": {"IncompleteRead", "BadStatusLine"},
    "asyncio": {"IncompleteReadError"},
    "smtplib": {"SMTPServerDisconnected", "SMTPConnectError"},
    "urllib3": {"TimeoutError", "ProtocolError", "MaxRetryError"},
    "requests": {"ConnectionError", "Timeout", "ChunkedEncodingError", "RetryError"},
    "httpx": {"TimeoutException", "NetworkError", "RemoteProtocolError", "ProxyError"},
    "aiohttp": {"ClientConnectionError", "ClientPayloadError"},
    "botocore": {"ConnectionError", "HTTPClientError", "IncompleteReadError"},
    "redis": {
        "ConnectionError",
        "TimeoutError",
        "ReadOnlyError",
        "TryAgainError",
        "ClusterDownError",
    },
    "sqlalchemy": {"TimeoutError", "DisconnectionError"},
    "psycopg_pool": {"PoolTimeout"},
}
_ALWAYS_KINDS = {(package, name) for package, names in _ALWAYS.items() for name in names}
# Subclasses of those that waiting does not mend.
_NEVER = {
    ("redis", "AuthenticationError"),
    ("redis", "AuthorizationError"),
    ("aiohttp", "ClientConnectorCertificateError"),
    ("aiohttp", "ServerFingerprintMismatch"),
}
_UNREACHABLE = errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH
_GRPC_CODES = "UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "ABORTED"
# AWS reports these with the status 400.
_AWS_CODES = (
    "Throttl",
    "RequestLimitExceeded",
    "ProvisionedThroughputExceeded",
    "RequestTimeout",
    "TooManyRequests",
    "SlowDown",
    "PriorRequestNotComplete",
    "TransactionInProgress",
)
_DRIVERS = "psycopg", "psycopg2", "asyncpg", "pymysql", "MySQLdb", "sqlite3"
# Connection, rollback (such as a deadlock), resources, shutdown or timeout, and a busy lock.
_SQLSTATES = "08", "40", "53", "57", "55P03"
# Too many connections, shutdown, lock timeout, deadlock, and the client's connection errors.
_MYSQL_CODES = {1040, 1053, 1205, 1213, 2002, 2003, 2006, 2013}


def transient(error: BaseException) -> bool:
    """For `on=`: timeouts, connection errors, deadlocks and retryable statuses.

    It knows the standard library, requests, httpx, aiohttp, grpc, botocore, redis-py, and the
    database errors of SQLAlchemy, Django, psycopg and PyMySQL.
    """
    if isinstance(error, BaseExceptionGroup):
        return all(map(transient, error.exceptions))
    kinds = _kinds(error)
    if not kinds.isdisjoint(_ALWAYS_KINDS):
        return kinds.isdisjoint(_NEVER)
    it: Any = error
    if ("botocore", "ClientError") in kinds:
        code = it.response.get("Error", {}).get("Code") or ""
        if any(part in code for part in _AWS_CODES):
            return True
    if answer := _answer(error, kinds):
        return answer[0] in RETRYABLE_STATUSES
    if ("urllib", "URLError") in kinds:
        return isinstance(it.reason, BaseException) and transient(it.reason)
    if ("grpc", "RpcError") in kinds:
        return hasattr(it, "code") and it.code().name in _GRPC_CODES
    operational = any(name == "OperationalError" for _, name in kinds)
    if ("sqlalchemy", "DBAPIError") in kinds:
        return it.connection_invalidated or _database_is_busy(it.orig, operational)
    if kinds & {("django", "DatabaseError"), ("django", "InterfaceError")}:
        was_closed = ("django", "InterfaceError") in kinds
        return was_closed or _database_is_busy(error.__cause__ or error, operational)
    if isinstance(error, OSError) and error.errno in _UNREACHABLE:
        return True
    return any(package in _DRIVERS for package, _ in kinds) and _database_is_busy(it, operational)


def retry_after_of(error: BaseException) -> float | None:
    """The seconds that the answer behind a transient error asks for, if any."""
    with suppress(AttributeError, TypeError):  # a hand-made error, without a whole answer
        if (answer := _answer(error, _kinds(error))) and answer[0] in RETRYABLE_STATUSES:
            headers = {name.lower(): value for name, value in answer[1].items()}
            return parse_retry_after(headers.get("retry-after", "")) or None
    return None


def parse_retry_after(header: str) -> float | None:
    """Seconds from now, for a header that gives seconds or a date."""
    try:
        if header.strip().replace(".", "", 1).isdecimal():
            return min(float(header), MAX_DELAY)
        date = parsedate_to_datetime(header.strip())
        left = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    except ValueError, OverflowError:
        return None
    return min(max(left, 0.0), MAX_DELAY)


def _kinds(error: BaseException) -> set[tuple[str, str]]:
    kind: type = type(error)
    return _kinds_of(kind)


@lru_cache(maxsize=256)
def _kinds_of(of: type) -> set[tuple[str, str]]:
    return {(kind.__module__.partition(".")[0], kind.__name__) for kind in of.__mro__}


def _answer(it: Any, kinds: set[tuple[str, str]]) -> tuple[int | None, Any] | None:
    """The status and headers, if the error stands for an HTTP answer."""
    if kinds & {("requests", "HTTPError"), ("httpx", "HTTPStatusError")}:
        return getattr(it.response, "status_code", None), getattr(it.response, "headers", {})
    if ("urllib", "HTTPError") in kinds:
        return it.code, it.headers
    if ("aiohttp", "ClientResponseError") in kinds:
        return it.status, it.headers
    if ("botocore", "ClientError") in kinds:
        metadata = it.response.get("ResponseMetadata", {})
        return metadata.get("HTTPStatusCode"), metadata.get("HTTPHeaders")
    return None


def _database_is_busy(error: Any, operational: bool) -> bool:
    """`OperationalError` alone will not do: SQLite and MySQL raise it for a missing column."""
    if name := getattr(error, "sqlite_errorname", ""):
        return bool(name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")))
    if error.args and isinstance(error.args[0], int):
        return error.args[0] in _MYSQL_CODES
    state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
    return bool(state.startswith(_SQLSTATES)) if state else operational
