"""Column types that behave alike on SQLite, PostgreSQL and MySQL."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    DateTime,
    Dialect,
    Integer,
    LargeBinary,
    String,
    Text,
    TypeDecorator,
)
from sqlalchemy.dialects import mysql, postgresql
from sqlalchemy.types import TypeEngine

MYSQL = "mysql", "mariadb"
# MySQL's default collation ignores case, and its default character set may lack emoji.
TABLE_OPTIONS: dict[str, Any] = {
    f"{dialect}_{option}": value
    for dialect in MYSQL
    for option, value in {"charset": "utf8mb4", "collate": "utf8mb4_bin"}.items()
}

LONG_TEXT = Text().with_variant(mysql.LONGTEXT(), *MYSQL)  # where TEXT stops at 64 KB
LONG_BYTES = LargeBinary().with_variant(mysql.LONGBLOB(), *MYSQL)
SERIAL = BigInteger().with_variant(Integer(), "sqlite")  # the only kind that SQLite counts up


def name(length: int) -> TypeEngine[str]:
    """Text that is compared byte by byte, which is also the fastest to index."""
    return String(length).with_variant(postgresql.VARCHAR(length, collation="C"), "postgresql")


class Moment(TypeDecorator[datetime]):
    """A time in UTC, to the microsecond. Only PostgreSQL stores the zone."""

    impl = DateTime(timezone=True).with_variant(mysql.DATETIME(fsp=6), *MYSQL)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
