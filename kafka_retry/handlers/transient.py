"""Which errors of well-known libraries are worth retrying. It goes by name, and imports none."""

import errno
from typing import Any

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
    "sqlalchemy": {"TimeoutError", "DisconnectionError"},
}
_UNREACHABLE = errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH
# Connection, rollback (such as a deadlock), resources, shutdown or timeout, and a busy lock.
_SQLSTATES = "08", "40", "53", "57", "55P03"
# Too many connections, shutdown, lock timeout, deadlock, and the client's connection errors.
_MYSQL_CODES = {1040, 1053, 1205, 1213, 2002, 2003, 2006, 2013}


def transient(error: BaseException) -> bool:
    """For `on=`: timeouts, connection errors and retryable statuses.

    It knows the standard library, requests, httpx and SQLAlchemy.
    """
    if isinstance(error, BaseExceptionGroup):
        return all(map(transient, error.exceptions))
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__}
    it: Any = error
    if kinds & {("requests", "HTTPError"), ("httpx", "HTTPStatusError")}:
        return getattr(it.response, "status_code", None) in RETRYABLE_STATUSES
    if ("urllib", "HTTPError") in kinds:
        return it.code in RETRYABLE_STATUSES
    if ("urllib", "URLError") in kinds:
        return isinstance(it.reason, BaseException) and transient(it.reason)
    if ("sqlalchemy", "DBAPIError") in kinds:
        operational = ("sqlalchemy", "OperationalError") in kinds
        return it.connection_invalidated or _database_is_busy(it.orig, operational)
    if isinstance(error, OSError) and error.errno in _UNREACHABLE:
        return True
    return any(name in _ALWAYS.get(package, ()) for package, name in kinds)


def _database_is_busy(error: Any, operational: bool) -> bool:
    """`OperationalError` alone will not do: SQLite and MySQL raise it for a missing column."""
    if name := getattr(error, "sqlite_errorname", ""):
        return bool(name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")))
    if error.args and isinstance(error.args[0], int):
        return error.args[0] in _MYSQL_CODES
    state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
    return bool(state.startswith(_SQLSTATES)) if state else operational
