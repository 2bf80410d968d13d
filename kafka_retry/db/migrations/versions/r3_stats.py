"""Counts of attempts, for the dashboard's charts."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer

from kafka_retry.db.types import TABLE_OPTIONS, name

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.create_table(
        "kafka_retry_stats",
        Column("namespace", name(100), primary_key=True),
        Column("span", Integer, primary_key=True, autoincrement=False),
        Column("start", BigInteger, primary_key=True, autoincrement=False),
        Column("handler", name(200), primary_key=True),
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("outcome", name(16), primary_key=True),
        Column("late", Integer, primary_key=True, autoincrement=False),
        Column("attempts", BigInteger, nullable=False),
        **TABLE_OPTIONS,
    )
