"""The blocked keys of ordered topics, and the records that wait behind them."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer

from kafka_retry.db.types import LONG_BYTES, TABLE_OPTIONS, name

revision = "a3"
down_revision = "a2"


def upgrade() -> None:
    op.create_table(
        "kafka_retry_partitions",
        Column("id", name(16), primary_key=True),
        Column("source", name(16), nullable=False),
        Column("topic", name(249), nullable=False),
        Column("number", Integer, nullable=False),
        Column("owner", name(36), nullable=False),
        Column("writes", BigInteger, nullable=False),
        Column("rewind_to", BigInteger, nullable=False),
        Column("is_behind", Boolean, nullable=False),
        Column("keys", BigInteger, nullable=False),
        Column("records", BigInteger, nullable=False),
        Column("bytes", BigInteger, nullable=False),
        **TABLE_OPTIONS,
    )
    op.create_table(
        "kafka_retry_blocked_keys",
        Column("id", name(40), primary_key=True),
        Column("source", name(16), nullable=False),
        Column("key", name(255), nullable=False),
        Column("state", name(16), nullable=False),
        Column("since", Double, nullable=False),
        Column("lowest_offset", BigInteger, nullable=False),
        Column("highest_offset", BigInteger, nullable=False),
        Column("records", BigInteger, nullable=False),
        Column("head", BigInteger, nullable=False),
        Column("tail", BigInteger, nullable=False),
        Column("first_id", name(36), nullable=False),
        Column("first_end", BigInteger, nullable=False),
        Column("stage", BigInteger, nullable=False),
        Column("holder", name(36), nullable=False),
        Column("lease_until", Double, nullable=False),
        Index("kafka_retry_blocked_keys_by_state", "source", "state", "since"),
        **TABLE_OPTIONS,
    )
    op.create_table(
        "kafka_retry_blocked_records",
        Column("key_id", name(40), primary_key=True),
        Column("position", BigInteger, primary_key=True, autoincrement=False),
        Column("task_id", name(36), nullable=False),
        Column("created_at", Double, nullable=False),
        Column("event", LONG_BYTES, nullable=False),
        Index("kafka_retry_blocked_records_by_task", "task_id"),
        **TABLE_OPTIONS,
    )
