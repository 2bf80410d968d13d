"""The outbox, and the claims of unique handlers."""

from alembic import op
from sqlalchemy import Column, Double, Integer, Text

from kafka_retry.db.types import LONG_BYTES, SERIAL, TABLE_OPTIONS, name

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "kafka_retry_outbox",
        Column("id", SERIAL, primary_key=True),
        Column("namespace", name(100), nullable=False),
        Column("topic", name(249), nullable=False),
        Column("record_partition", Integer, nullable=False),
        Column("record_key", LONG_BYTES),
        Column("record_value", LONG_BYTES),
        Column("headers", Text, nullable=False),
        Column("claimed_until", Double, nullable=False),
        Column("claimed_by", name(36)),
        **TABLE_OPTIONS,
    )

    op.create_table(
        "kafka_retry_claims",
        Column("namespace", name(100), primary_key=True),
        Column("handler", name(200), primary_key=True),
        Column("key", name(255), primary_key=True),
        Column("task_id", name(36), nullable=False),
        Column("created_at", Double, nullable=False),
        Column("state", name(16), nullable=False),
        Column("until", Double, nullable=False),
        Column("began_at", Double, nullable=False),
        **TABLE_OPTIONS,
    )
