"""Database URLs as providers and other frameworks print them, turned into what our drivers take."""

import ssl
from typing import Any

from sqlalchemy import URL, exc, make_url

Options = dict[str, Any]

_CONNECT_TIMEOUT = 5  # or a silent host hangs us for minutes
# A URL with no driver, or an `async` one, gets the driver that our extras install.
_OUR_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "postgis": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mysql2": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
    "sqlite": "sqlite",
}
_ASYNC_DRIVERS = "asyncpg", "psycopg_async", "aiomysql", "asyncmy", "aiosqlite"
# Options that tune another client library, and say nothing of where or how safely to connect.
_FOR_OTHER_CLIENTS = (
    *("pgbouncer", "supa", "connection_limit", "pool_timeout", "reconnect"),
    *("prepared_statement_cache_size", "statement_cache_size"),
)
# Each spelling of a TLS option's value, as PostgreSQL's `sslmode` has it.
_TLS_MODES = {
    "disable": ("disabled", "false", "0"),
    "allow": (),
    "prefer": ("preferred",),
    "require": ("required", "true", "1", "accept-invalid-certs"),
    "verify-ca": (),
    "verify-full": ("verify-identity", "strict", '{"rejectunauthorized":true}'),
}
_TLS_OPTIONS = "sslmode", "ssl-mode", "ssl", "sslaccept", "usessl"
_CA_OPTIONS = "sslrootcert", "ssl-ca"


def parse(text: str) -> tuple[URL, Options]:
    """The URL, and more options for its driver. A `ValueError` never quotes the password."""
    try:
        url = make_url(text.strip().removeprefix("jdbc:"))
    except exc.ArgumentError, ValueError:
        raise ValueError("write it as in postgresql://user:password@host/name") from None
    backend, _, driver = url.drivername.partition("+")
    if backend not in _OUR_DRIVERS:
        raise ValueError("use SQLite, PostgreSQL, MySQL or MariaDB")
    if not driver or driver in _ASYNC_DRIVERS:
        url = url.set(drivername=_OUR_DRIVERS[backend])
    if backend == "sqlite":
        return url, {}
    url = url.difference_update_query(_FOR_OTHER_CLIENTS)
    options: Options = (
        {} if "connect_timeout" in url.query else {"connect_timeout": _CONNECT_TIMEOUT}
    )
    if url.drivername.endswith("+psycopg"):
        url, mode = _take(url, _TLS_OPTIONS)
        url, schema = _take(url, ("schema",))
        options |= {"sslmode": _tls_mode(mode)} if mode else {}
        options |= {"options": f"-c search_path={schema}"} if schema not in ("", "public") else {}
        options["prepare_threshold"] = None  # a pooler gives each transaction another connection
    elif url.drivername.endswith("+pymysql"):
        url, mode = _take(url, _TLS_OPTIONS)
        if mode:
            url, authority = _take(url, _CA_OPTIONS)
            url, certificate = _take(url, ("ssl-cert",))
            url, key = _take(url, ("ssl-key",))
            options |= _mysql_tls(_tls_mode(mode), authority, certificate, key)
    return url, options


def _take(url: URL, names: tuple[str, ...]) -> tuple[URL, str]:
    """The URL without these options, however they are spelt, and the first one's value."""
    spelt = {name.lower().replace("_", "-"): name for name in url.query}
    found = [spelt[name] for name in names if name in spelt]
    return url.difference_update_query(found), url.normalized_query[found[0]][-1] if found else ""


def _tls_mode(text: str) -> str:
    typed = text.lower().replace("_", "-").replace(" ", "")
    for mode, spellings in _TLS_MODES.items():
        if typed == mode or typed in spellings:
            return mode
    raise ValueError(f"{text!r:.40} is not a TLS mode; use one of {', '.join(_TLS_MODES)}")


def _mysql_tls(mode: str, authority: str, certificate: str, key: str) -> Options:
    if mode in ("disable", "allow", "prefer"):  # PyMySQL itself prefers TLS
        return {"ssl_disabled": mode == "disable"}
    try:
        context = ssl.create_default_context(cafile=authority or None)
        if certificate:
            context.load_cert_chain(certificate, key or None)
    except OSError as error:
        raise ValueError(f"a certificate that it names cannot be read: {error}") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which MySQL's own certificates fail
    context.check_hostname = mode == "verify-full"
    if mode == "require" and not authority:
        context.verify_mode = ssl.CERT_NONE
    return {"ssl": context}
