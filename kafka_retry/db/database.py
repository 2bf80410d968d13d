"""Connecting to the database, and keeping its schema current."""

import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, event, exc

from kafka_retry.core.errors import ConfigError, Unavailable
from kafka_retry.db import urls

# Not `alembic_version`, which belongs to the user's own migrations.
VERSION_TABLE = "kafka_retry_version"

_MIGRATING = threading.Lock()  # Alembic keeps its state in globals
# Several sinks may start at once.
_MIGRATION_LOCKS = {
    "postgresql": "SELECT pg_advisory_xact_lock(hashtext('kafka_retry_migration'))",
    "mysql": "SELECT GET_LOCK('kafka_retry_migration', 3600)",
    "sqlite": "BEGIN IMMEDIATE",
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


@contextmanager
def transaction(engine: Engine) -> Iterator[Connection]:
    """A transaction whose failure comes out as `Unavailable`, in one line."""
    try:
        with engine.begin() as connection:
            yield connection
    except exc.DBAPIError as error:
        raise Unavailable(f"database: {first_line(error)}") from error


def first_line(error: exc.DBAPIError) -> str:
    return str(error.orig).strip().partition("\n")[0]


def _alembic_config() -> Any:
    from alembic.config import Config

    config = Config()
    scripts = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", scripts.replace("%", "%%"))
    return config


def revisions(connection: Connection) -> tuple[str | None, str | None]:
    """The schema that the database has, and the one that this version writes."""
    from alembic.migration import MigrationContext
    from alembic.script import ScriptDirectory

    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    head = ScriptDirectory.from_config(_alembic_config()).get_current_head()
    return context.get_current_revision(), head


def migrate(engine: Engine) -> None:
    from alembic import command, util

    settings = _alembic_config()
    try:
        with _MIGRATING, transaction(engine) as connection:
            connection.exec_driver_sql(_MIGRATION_LOCKS[family(engine)])
            settings.attributes["connection"] = connection
            command.upgrade(settings, "head")
    except util.CommandError as error:
        raise ConfigError(f"the database is from a newer kafka-retry: {error}") from None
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
