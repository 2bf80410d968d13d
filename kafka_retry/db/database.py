"""Connecting to the database, and keeping its schema current."""

import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, event, exc
lazy from alembic import command
lazy from alembic.config import Config
lazy from alembic.migration import MigrationContext
lazy from alembic.script import ScriptDirectory

from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.core.order import LEASE
from kafka_retry.db import urls

# Each folder of migrations, with its version table. `alembic_version` belongs to the user.
# A release refuses a schema whose `versions` are newer than its own. It accepts newer
# `additions`, so that old and new workers and callers can share a database during a deploy.
_VERSIONS, _ADDITIONS = "versions", "additions"
_VERSION_TABLES = {_VERSIONS: "kafka_retry_version", _ADDITIONS: "kafka_retry_additions"}

_MIGRATING = threading.Lock()  # Alembic keeps its state in globals
# Several sinks may start at once.
_MIGRATION_LOCKS = {
    "postgresql": "SELECT pg_advisory_xact_lock(hashtext('kafka_retry_migration'))",
    "mysql": "SELECT GET_LOCK('kafka_retry_migration', 3600)",
    "sqlite": "BEGIN IMMEDIATE",
}
_GIVE_UP_IF_IDLE = {
    "postgresql": f"SET LOCAL idle_in_transaction_session_timeout = '{LEASE:.0f}s'",
    "mysql": f"SET SESSION wait_timeout = {LEASE:.0f}",
}


def connect(url: str, setting: str = "database_url") -> Engine:
    """`setting` is the name that errors give the URL."""
    try:
        parsed, options = urls.parse(url)
        engine = create_engine(
            parsed, pool_pre_ping=True, hide_parameters=True, connect_args=options
        )
        _check_options(engine)
    except (exc.ArgumentError, ValueError) as error:
        raise ConfigError(f"bad setting {setting}: {error}") from None
    except ImportError as error:
        ours = error.name in ("psycopg", "pymysql")
        fix = "install the postgresql or mysql extra" if ours else "install it, or name no driver"
        raise ConfigError(f"{setting} needs the driver {error.name}: {fix}") from None
    if family(engine) == "sqlite":
        event.listen(engine, "connect", _prepare_sqlite)
    return engine


def family(database: Engine | Connection) -> str:
    return database.dialect.name.replace("mariadb", "mysql")


def is_missing(engine: Engine) -> bool:
    """Whether it is a SQLite file that connecting would create."""
    return family(engine) == "sqlite" and not Path(engine.url.database or "").exists()


@contextmanager
def transaction(engine: Engine) -> Iterator[Connection]:
    """A transaction whose failure comes out as `Unavailable`, in one line."""
    try:
        with engine.begin() as connection:
            yield connection
    except exc.DBAPIError as error:
        raise Unavailable(f"database: {first_line(error)}") from error


@contextmanager
def locking(engine: Engine) -> Iterator[Connection]:
    """A transaction on rows that other workers need. The server ends it if this one freezes."""
    with transaction(engine) as connection:
        connection.exec_driver_sql(_GIVE_UP_IF_IDLE.get(family(engine), "BEGIN IMMEDIATE"))
        yield connection


def first_line(error: exc.DBAPIError) -> str:
    return str(error.orig).strip().partition("\n")[0]


def _alembic_config(connection: Connection, folder: str) -> Any:
    config = Config(attributes={"connection": connection, "version_table": _VERSION_TABLES[folder]})
    scripts = str(Path(__file__).with_name("migrations")).replace("%", "%%")
    config.set_main_option("script_location", scripts)
    config.set_main_option("path_separator", "newline")
    config.set_main_option("version_locations", f"{scripts}/{folder}")
    return config


def pending_migrations(connection: Connection) -> list[str]:
    """The folders that have any. Raises `ConfigError` if the schema is too new for us."""
    pending = []
    for folder, table in _VERSION_TABLES.items():
        context = MigrationContext.configure(connection, opts={"version_table": table})
        scripts = ScriptDirectory.from_config(_alembic_config(connection, folder))
        head, *older = (script.revision for script in scripts.walk_revisions())
        if (found := context.get_current_revision()) in (None, *older):
            pending.append(folder)
        elif found != head and folder == _VERSIONS:
            raise ConfigError(f"the database is from a newer kafka-retry: its schema is {found}")
    return pending


def migrate(engine: Engine) -> None:
    try:
        with _MIGRATING, transaction(engine) as connection:
            connection.exec_driver_sql(_MIGRATION_LOCKS[family(engine)])
            for folder in pending_migrations(connection):
                command.upgrade(_alembic_config(connection, folder), "head")
    finally:
        engine.dispose()  # MySQL's lock lasts as long as its connection


def _check_options(engine: Engine) -> None:
    """PyMySQL would raise `TypeError` for an unknown one, at each attempt to connect."""
    if engine.driver == "pymysql":
        known = inspect.signature(engine.dialect.loaded_dbapi.connect).parameters
        if unknown := engine.dialect.create_connect_args(engine.url)[1].keys() - known.keys():
            raise ValueError(f"PyMySQL has no option {min(unknown)!r:.40}")


def _prepare_sqlite(connection: Any, _: object) -> None:
    connection.execute("PRAGMA busy_timeout = 30000")
    connection.execute("PRAGMA journal_mode = WAL")  # so that readers never block the sink
